"""A table on its own, with no files: one row a patient."""

import pandas as pd

from coverslip.cohort.link import Cohort, commonest_spelling
from coverslip.cohort.table import Table, is_missing, loosely, patient_columns
from coverslip.cohort.tcga import tcga_patient
from coverslip.cohort.where import rows_where
from coverslip.errors import CoverslipError, count, some
from coverslip.ledger import Ledger


def _patients(table: Table, named: str | None) -> tuple[str | None, pd.Series]:
    cells = table.cells
    columns = [table.find(named, "--patient")] if named else patient_columns(table)
    for column, own in () if columns else cells.items():
        if (barcodes := own.map(tcga_patient)).notna().mean() > 0.9:
            return str(column), barcodes.fillna("")
    columns = columns or [name for name in cells.columns.unique() if loosely(name) == "id"]
    if not columns:
        return None, "row " + cells.index.to_series().astype(str)
    # Of several, the coarsest shows any repeats.
    column = min(columns, key=lambda name: cells[name].nunique())
    return column, cells[column]


def cohort_of_rows(
    table: Table, patient: str | None, where: list[str], collapse: bool, ledger: Ledger
) -> Cohort:
    column, patients = _patients(table, table.patient or patient)
    for condition in where:
        kept = patients[rows_where(table, condition).loc[patients.index]]
        ledger.rule(f"{condition} keeps {len(kept):,} of {count(len(patients), 'row')}.")
        patients = kept
    for row in patients.index[is_missing(patients)]:
        ledger.exclude(f"row {row}", "patient", f"its {column!r} is missing")
    patients = commonest_spelling(patients[~is_missing(patients)])
    if patients.empty:
        raise CoverslipError(f"{table.name}: no row is left. Check --where and --patient.")
    if len(repeated := patients[patients.duplicated()].unique()) and not collapse:
        raise CoverslipError(
            f"{table.name}: {count(len(repeated), 'patient')} in {column!r} have several rows "
            f"({some(repeated, 3)}), and would count several times. Choose one each with --where, "
            "or pass --collapse if their rows agree."
        )
    ledger.rule(
        f"Column {column!r} names the patients."
        if column
        else "No column is plainly the patient, so each row is taken for one. Else give --patient."
    )
    links = pd.DataFrame({"sample": patients, "patient": patients}).rename_axis("row").reset_index()
    return Cohort(table, links, column or "", column, "patient")
