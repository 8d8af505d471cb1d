"""Joining several tables on the patient."""

from itertools import product
from pathlib import PurePath

import pandas as pd

from coverslip.cohort.table import Table, is_missing, loosely, patient_columns
from coverslip.cohort.tcga import tcga_patient
from coverslip.errors import CoverslipError, count
from coverslip.ledger import Ledger

MAX_JOINED_ROWS = 5_000_000


def _patients(table: Table, flag: str | None) -> dict[str, pd.Series]:
    """Each way to read the patient off a row. They are blank where it is missing."""
    named = flag and any(loosely(flag) == loosely(column) for column in table.cells)
    columns = [table.find(flag, "--patient")] if flag and named else patient_columns(table)
    found = {c: table.cells[c].mask(is_missing(table.cells[c]), "") for c in columns}
    for _, cells in () if found else table.cells.items():
        if (barcodes := cells.map(tcga_patient)).notna().mean() > 0.9:
            return {"patient": barcodes.fillna("")}
    if not found:
        raise CoverslipError(
            f"{table.name}: no column is plainly the patient, on which tables are joined. "
            "Give --patient COLUMN, with that name in every table."
        )
    return found


def _prepared(table: Table, patients: pd.Series, side: str) -> pd.DataFrame:
    cells = table.cells.loc[:, ~table.cells.columns.duplicated(keep=False)].add_prefix(side)
    # Rows with no patient must not pair up with each other.
    key = patients.str.casefold().mask(patients == "", side + patients.index.astype(str))
    rows = table.cells.index.astype(str)
    if side == ">":
        rows = rows + f" of {PurePath(table.name).name}"
    return cells.assign(key=key, **{f"row{side}": rows, f"patient{side}": patients})


def join(left: Table, right: Table, patient_flag: str | None, ledger: Ledger) -> Table:
    """Keep every row of both. Columns of one name merge, unless they contradict each other."""
    ways = product(_patients(left, patient_flag).items(), _patients(right, patient_flag).items())

    def shared(way: tuple[tuple[str, pd.Series], ...]) -> int:
        return len(set.intersection(*(set(ids.str.casefold()) for _, ids in way)) - {""})

    best = max(ways, key=shared)
    (key, left_ids), (right_key, right_ids) = best
    sides = _prepared(left, left_ids, "<"), _prepared(right, right_ids, ">")
    if sides[0]["key"].map(sides[1]["key"].value_counts()).sum() > MAX_JOINED_ROWS:
        raise CoverslipError(
            f"{right.name}: joining it gives more than the limit of {MAX_JOINED_ROWS:,} rows. "
            "Check --patient."
        )
    both = sides[0].merge(sides[1], on="key", how="outer").fillna("")

    def merged(one: pd.Series, other: pd.Series) -> pd.Series:
        return one.mask(is_missing(one) & (other != ""), other)

    columns = {c[1:]: both[c] for c in sides[0] if c.startswith("<")}
    spelling = {loosely(name): name for name in columns}
    for name in (c[1:] for c in sides[1] if c.startswith(">") and c[1:] != right_key):
        new, twin = both[f">{name}"], spelling.get(loosely(name))
        if twin is None or twin not in columns:
            columns[name] = new
            continue
        old = columns.pop(twin)
        if (~is_missing(old) & ~is_missing(new) & (old.str.casefold() != new.str.casefold())).any():
            columns[f"{twin} ({PurePath(left.name).name})"] = old
            columns[f"{name} ({PurePath(right.name).name})"] = new
            ledger.rule(f"The tables disagree on {name!r}, so each keeps its own column.")
        else:
            columns[twin] = merged(old, new)
    columns[key] = merged(both["patient<"], both["patient>"])
    rows = (both["row<"] + "+" + both["row>"]).str.strip("+")
    ledger.rule(
        f"Joined {PurePath(right.name).name} by {right_key!r} to {key!r}: "
        f"{count(shared(best), 'patient')} in common."
    )
    name = f"{left.name} + {PurePath(right.name).name}"
    return Table(name, pd.DataFrame(columns).set_axis(rows), patient=key)


def with_column(table: Table, name: str, by_patient: pd.Series, patient_flag: str | None) -> Table:
    """Each row takes its patient's value."""
    values = by_patient.rename(index=str.casefold)
    readings = _patients(table, table.patient or patient_flag).values()
    cells = max((ids.str.casefold().map(values) for ids in readings), key=pd.Series.count)
    added = cells.fillna("").astype(str).rename(name)
    return Table(table.name, pd.concat([table.cells, added], axis=1), table.patient)
