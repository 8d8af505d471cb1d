"""Joining files to the table's rows, and rows to patients."""

from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from coverslip.cohort.id_column import Match, choose_id_column
from coverslip.cohort.sources import Source
from coverslip.cohort.table import Table, is_missing, numbers, patient_columns
from coverslip.cohort.tcga import tcga_patient
from coverslip.cohort.where import rows_where
from coverslip.errors import CoverslipError, count, near_matches, some
from coverslip.ledger import Ledger
from coverslip.settings.sources import MAX_MPP, MIN_MPP, CohortSettings

_NEAR_MISSES_SOUGHT = 20


@dataclass(frozen=True)
class Cohort:
    table: Table
    links: pd.DataFrame
    """sample, patient, row: one line for each file and each table row that names it."""
    id_column: str
    patient_column: str | None
    """None where patients come from TCGA barcodes."""
    rows_name: Literal["sample", "patient"]
    hardened: frozenset[str] = frozenset()
    """The patients that an encoder has learned from."""

    def keep(self, samples: set[str]) -> "Cohort":
        return replace(self, links=self.links[self.links["sample"].isin(samples)])

    def values(self, column: str) -> pd.Series:
        """The column's cell for each line of `links`."""
        return self.table.cells[column].loc[self.links["row"]].set_axis(self.links.index)


def _patient_column(table: Table, candidates: list[str], rows: pd.Series) -> str | None:
    groupings = {
        tuple(pd.factorize(table.cells[c].loc[rows].str.casefold())[0]) for c in candidates
    }
    if len(groupings) > 1:
        raise CoverslipError(
            f"{table.name}: {some(map(repr, candidates))} could each be the patient, and they "
            "differ. Choose one with --patient."
        )
    return next(iter(candidates), None)


def _patient_candidates(table: Table, named: str | None) -> list[str]:
    return [table.find(named, "--patient")] if named else patient_columns(table)


def _with_patient_column(cohort: Cohort, named: str | None) -> Cohort:
    candidates = sorted(_patient_candidates(cohort.table, named), key=cohort.id_column.__ne__)
    return replace(
        cohort, patient_column=_patient_column(cohort.table, candidates, cohort.links["row"])
    )


def with_patients(cohort: Cohort, ledger: Ledger) -> Cohort:
    """For a cohort that was linked without them."""
    cohort = _with_patient_column(cohort, cohort.table.patient)
    return replace(cohort, links=_with_patients(cohort, ledger))


def commonest_spelling(values: pd.Series) -> pd.Series:
    """Give values that differ only in letter case one spelling."""
    tally = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelling = {value.casefold(): value for value in reversed(tally.index)}
    return values.map(lambda value: spelling[value.casefold()])


def _list_unmatched(
    cohort: Cohort, wanted: pd.Series, source: Source, match: Match, ledger: Ledger
) -> None:
    """`wanted` marks the rows that --where keeps. The others need no file."""
    files = sorted(set(source.samples).difference(*match.files.values()))
    rows = cohort.table.cells[wanted]
    cells = sorted(set(rows[cohort.id_column]) - {"", *match.files})
    for row in rows.index[rows[cohort.id_column] == ""]:
        name = cohort.patient_column and rows.at[row, cohort.patient_column]
        ledger.exclude(name or f"row {row}", "no id", f"its {cohort.id_column!r} is empty")
    for names, others, stage, reason in (
        (files, cells, "no row", "no row of the table names this file"),
        (cells, files, "no file", "the table names it, but there is no such file"),
    ):
        for number, name in enumerate(names):
            near = near_matches(name, others, 0.8) if number < _NEAR_MISSES_SOUGHT else []
            ledger.exclude(name, stage, f"{reason}; near match: {near[0]}" if near else reason)
    if files or cells:
        ledger.rule(
            f"Left out {count(len(files), 'file')} with no row, "
            f"and {count(len(cells), 'id')} with no file."
        )


def _select(cohort: Cohort, conditions: dict[str, pd.Series], ledger: Ledger) -> Cohort:
    links = cohort.links
    for condition, rows in conditions.items():
        chosen = links[rows.loc[links["row"]].to_numpy()]
        for sample in set(links["sample"]) - set(chosen["sample"]):
            ledger.exclude(sample, "where", f"its row fails {condition}")
        kept, before = chosen["sample"].nunique(), links["sample"].nunique()
        if not kept:
            raise CoverslipError(f"{cohort.table.name}: --where {condition!r} leaves no file.")
        ledger.rule(f"{condition} keeps {kept:,} of {count(before, 'file')}.")
        links = chosen
    return replace(cohort, links=links)


def link(
    table: Table,
    source: Source,
    settings: CohortSettings,
    ledger: Ledger,
    needs_patients: bool = True,
) -> Cohort:
    id_flag, named = settings.id, table.patient or settings.patient
    candidates = _patient_candidates(table, named)
    id_column, match = choose_id_column(table, source, id_flag, candidates)
    for cell, files in match.files.items():
        if len(files) > 1 and not match.by_patient:
            shown = some(source.samples[file].path for file in files)
            raise CoverslipError(
                f"{table.name}: {cell!r} could mean {shown}. Add the folder or extension."
            )
    ids = table.cells[id_column].items()
    lines = [(file, row) for row, cell in ids for file in match.files.get(cell, ())]
    links = pd.DataFrame(sorted(lines), columns=["sample", "row"])
    owners = "patients, who own the files that lie in their folder or start with their id"
    ledger.rule(f"Column {id_column!r} names the {owners if match.by_patient else 'files'}.")

    cohort = Cohort(table, links, id_column, None, "patient" if match.by_patient else "sample")
    cohort = _with_patient_column(cohort, named) if needs_patients else cohort
    conditions = {condition: rows_where(table, condition) for condition in settings.where}
    wanted = pd.DataFrame(conditions, table.cells.index).all(axis=1)
    _list_unmatched(cohort, wanted, source, match, ledger)
    cohort = _select(cohort, conditions, ledger)
    return replace(cohort, links=_with_patients(cohort, ledger)) if needs_patients else cohort


def table_scales(cohort: Cohort, name: str) -> dict[str, float]:
    """Microns per pixel, for the files that have a value in that column."""
    table = cohort.table
    column = table.find(name, "--mpp-column")
    lines = cohort.links.assign(mpp=numbers(cohort.values(column), table.name)).dropna(subset="mpp")
    torn = lines.groupby("sample")["mpp"].transform("nunique") > 1
    if len(wrong := lines[torn | ~lines["mpp"].between(MIN_MPP, MAX_MPP)]):
        raise CoverslipError(
            f"{table.name}: rows {some(wrong['row'])} hold {some(wrong['mpp'])} in {column!r}. "
            f"Give each file one value, in microns per pixel from {MIN_MPP} to {MAX_MPP:g}."
        )
    return dict(zip(lines["sample"], lines["mpp"], strict=True))


def _with_patients(cohort: Cohort, ledger: Ledger) -> pd.DataFrame:
    links, column, table = cohort.links, cohort.patient_column, cohort.table
    if column is None:
        patients = links["sample"].map(tcga_patient)
        if patients.isna().any():
            raise CoverslipError(
                f"{table.name}: no column is plainly the patient, and folds must keep a patient's "
                f"files together. Give --patient COLUMN, or --patient {cohort.id_column!r} "
                "if every row is its own patient. --layout reads patients off the paths."
            )
        ledger.rule("Patients are the first 12 characters of the TCGA barcodes.")
    else:
        patients = cohort.values(column)
        unknown = is_missing(patients) & (patients != cohort.values(cohort.id_column))
        for sample in set(links["sample"][unknown]) - set(links["sample"][~unknown]):
            ledger.exclude(sample, "patient", f"its {column!r} is missing")
        links, patients = links[~unknown], commonest_spelling(patients[~unknown])
        ledger.rule(f"Column {column!r} groups the files by patient.")
    links = links.assign(patient=patients)
    shared = links[links.groupby("sample")["patient"].transform("nunique") > 1]
    for sample, rows in shared.groupby("sample"):
        raise CoverslipError(
            f"{table.name}: rows {some(rows['row'])} give the file {sample} to different patients "
            f"({some(rows['patient'].unique())}). Correct them, or name each file in its own row."
        )
    return links
