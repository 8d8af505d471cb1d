"""Columns read off the files' paths, such as a label from a patch's folder."""

import re
from contextlib import suppress

import pandas as pd

from coverslip.cohort.id_column import choose_id_column
from coverslip.cohort.join import join
from coverslip.cohort.sources import Source, without_suffix
from coverslip.cohort.table import Table, loosely, patient_columns
from coverslip.errors import CoverslipError, some
from coverslip.ledger import Ledger
from coverslip.settings.sources import CohortSettings

FILE, FOLDER = "file", "folder"
_PARTS, _MOST_PARTS = re.compile(r"\{([^{}/]+)\}|(\*)"), 8


def _path_table(layout: str, source: Source, ledger: Ledger) -> Table:
    pieces = _PARTS.split(without_suffix(layout.replace("\\", "/").removesuffix(".*")).strip("/"))
    names = [name.strip() for name in pieces[1::3] if name]
    if not names or len({FILE, *map(loosely, names)}) <= len(names) or len(names) > _MOST_PARTS:
        raise CoverslipError(
            f"--layout {layout}: name up to {_MOST_PARTS} different columns in braces, other than "
            f"{FILE}, as in '{{grade}}/{{patient}}_*'."
        )
    gaps = ["([^/]+?)" if name else "[^/]*?" for name in pieces[1::3]]
    parts = (re.escape(text) + gap for text, gap in zip(pieces[::3], [*gaps, ""], strict=True))
    pattern = re.compile(f"(?:^|/){''.join(parts)}$", re.IGNORECASE)
    rows = {}
    for name in source.samples:
        if found := pattern.search(without_suffix(name)):
            rows[name] = name, *(cell.strip() for cell in found.groups())
    if not rows:
        raise CoverslipError(
            f"{source.path}: no path fits the layout {layout}. They are {some(source.samples, 3)}."
        )
    example, *cells = next(iter(rows.values()))
    read = ", ".join(f"{name} {cell!r}" for name, cell in zip(names, cells, strict=True))
    ledger.rule(
        f"The layout fits {len(rows):,} of {len(source.samples):,} files: {example} has {read}."
    )
    frame = pd.DataFrame(list(rows.values()), list(rows), [FILE, *names], dtype=str)
    return Table(f"{source.path} (its paths)", frame)


def with_path_columns(
    table: Table | None, source: Source, settings: CohortSettings, ledger: Ledger
) -> Table | None:
    """Without --layout, a column `folder` that the table lacks is each file's own folder."""
    held = set(map(loosely, table.cells.columns)) if table else set()
    implied = FOLDER in set(map(loosely, settings.named_columns)) - held
    if not settings.layout and not implied:
        return table
    paths = _path_table(settings.layout or f"{{{FOLDER}}}/*", source, ledger)
    if table is None:
        return paths
    match = None
    with suppress(CoverslipError):  # its rows may name patients
        column, match = choose_id_column(table, source, settings.id, patient_columns(table))
    if not match or match.by_patient:
        return join(paths, table, settings.patient, ledger)
    columns = paths.cells.drop(columns=FILE)
    if twice := [name for name in columns if loosely(name) in held]:
        raise CoverslipError(f"{table.name}: has a column {twice[0]!r} too. Rename it in --layout.")
    files = [match.files.get(cell, [""])[0] for cell in table.cells[column]]
    added = columns.reindex(files, fill_value="").set_axis(table.cells.index)
    return Table(table.name, pd.concat([table.cells, added], axis=1), table.patient)
