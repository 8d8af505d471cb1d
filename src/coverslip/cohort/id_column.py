"""Which of a table's columns names the files."""

from dataclasses import dataclass

import pandas as pd

from coverslip.cohort.matching import FileIndex
from coverslip.cohort.sources import Source
from coverslip.cohort.table import Table
from coverslip.cohort.tcga import tcga_patient
from coverslip.errors import CoverslipError, some


@dataclass(frozen=True)
class Match:
    files: dict[str, list[str]]
    """For each cell that names any."""
    by_patient: bool

    @property
    def size(self) -> int:
        return len(self.files)


def _match(cells: pd.Series, index: FileIndex, is_patient: bool) -> Match:
    names = [cell for cell in cells.unique() if cell and index.might_name(cell)]
    direct = Match({cell: files for cell in names if (files := index.files(cell))}, False)
    # A file that one row names outright is not claimed by another row that merely starts it.
    named = set().union(*direct.files.values())
    pooled = {}
    for cell in names:
        if is_patient or tcga_patient(cell):
            own = direct.files.get(cell, [])
            if files := sorted({*own, *(f for f in index.files_of(cell) if f not in named)}):
                pooled[cell] = files
    by_patient = Match(pooled, True)
    return by_patient if by_patient.size > direct.size else direct


def choose_id_column(
    table: Table, source: Source, id_flag: str | None, patient_columns: list[str]
) -> tuple[str, Match]:
    index = FileIndex(source.samples)
    names = table.cells.columns
    columns = [table.find(id_flag, "--id")] if id_flag else list(names[~names.duplicated(False)])
    matches = {c: _match(table.cells[c], index, c in patient_columns) for c in columns}
    best = max((match.size for match in matches.values()), default=0)
    if not best:
        shown = some(f"{c}: {table.cells[c].iloc[0]!r}" for c in columns)
        raise CoverslipError(
            f"{table.name}: no row names a file in {source.path}. The files are "
            f"{some(source.samples, 3)}; the first row has {shown}. "
            "Add a column of file names, and give it with --id."
        )
    # A column of ages may name a few numbered files by chance; one of patients covers them too.
    rivals = {c: match for c, match in matches.items() if match.size > best / 2}
    rivals = {c: match for c, match in rivals.items() if not match.by_patient} or rivals
    rivals = {c: m for c, m in rivals.items() if not m.by_patient or c in patient_columns} or rivals
    readings = {
        tuple(tuple(match.files.get(cell, ())) for cell in table.cells[column])
        for column, match in rivals.items()
    }
    if len(readings) > 1:
        raise CoverslipError(
            f"{table.name}: columns {some(map(repr, rivals))} all match file names. "
            "Choose one with --id."
        )
    return next(iter(rivals.items()))
