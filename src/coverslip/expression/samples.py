"""Whose each RNA sample is, and which one stands for its patient."""

import re

import pandas as pd

from coverslip.cohort.link import commonest_spelling
from coverslip.cohort.table import Table, is_missing, patient_columns
from coverslip.cohort.tcga import sample_type, tcga_patient
from coverslip.cohort.traits import whole_number
from coverslip.cohort.where import rows_where
from coverslip.errors import CoverslipError, count, some
from coverslip.ledger import Ledger
from coverslip.settings.analyses import SignatureSettings


def _barcode(name: str) -> str:
    """R turns the dashes in a header into dots."""
    return re.sub(r"[._]", "-", name)


def _key(name: str) -> str:
    return _barcode(name).casefold()


def link_rows(samples: pd.Index, table: Table, settings: SignatureSettings) -> pd.DataFrame:
    """sample, row, patient: by the column that names the samples, or else their TCGA patients."""
    cells = table.cells.loc[:, ~table.cells.columns.duplicated(keep=False)]
    names = pd.Series(samples.map(_key), samples)
    owners = pd.Series(samples.map(lambda name: tcga_patient(_barcode(name))), samples).dropna()
    readings = []
    for column in [table.find(settings.id, "--id")] if settings.id else cells:
        for own, keys in (
            (names, cells[column].map(_key)),
            (owners, cells[column].map(tcga_patient)),
        ):
            rows = keys.dropna().rename("key").rename_axis("row").reset_index()
            asked = own.rename("key").rename_axis("sample").reset_index()
            readings.append(asked.astype(object).merge(rows.astype(object)))
    links = max(readings, key=lambda own: own["sample"].nunique())
    if links.empty:
        raise CoverslipError(
            f"{table.name}: no column names a sample of the matrix ({some(samples, 3)}), or its "
            "patient. Add one, and give it with --id."
        )
    named = table.patient or settings.patient
    candidates = [table.find(named, "--patient")] if named else patient_columns(table)
    patients = [cells[column].loc[links["row"]].to_numpy() for column in candidates]
    if len({tuple(pd.factorize(own)[0]) for own in patients}) > 1:
        raise CoverslipError(
            f"{table.name}: {some(map(repr, candidates))} could each be the patient. Choose one "
            "with --patient."
        )
    return links.assign(patient=patients[0] if patients else "")[["sample", "row", "patient"]]


def by_sample(links: pd.DataFrame, values: pd.Series) -> pd.Series:
    """Each sample's different values, as a list. `values` has one for each link."""
    known = commonest_spelling(values[~is_missing(values)].astype(str))
    return known.groupby(links["sample"]).unique().map(list)


def column_of(links: pd.DataFrame, table: Table, name: str, flag: str) -> pd.Series:
    cells = table.cells[table.find(name, flag)].loc[links["row"]].set_axis(links.index)
    return by_sample(links, cells.map(whole_number))


def _single(values: pd.Series, what: str, table: Table) -> pd.Series:
    for sample, own in values[values.map(len) > 1].items():
        raise CoverslipError(f"{table.name}: gives {sample} more than one {what}: {some(own)}.")
    return values.map(lambda own: own[0])


def _drop(samples: pd.DataFrame, rows: pd.Series, reason: str, ledger: Ledger) -> pd.DataFrame:
    for sample in samples.index[rows]:
        ledger.exclude(sample, "sample", reason)
    if rows.any():
        ledger.rule(f"Left out {count(int(rows.sum()), 'RNA sample')}: {reason}.")
    return samples[~rows]


def _chosen(samples: pd.DataFrame, ledger: Ledger) -> pd.Series:
    """By TCGA's rule: the primary tumour, and then the latest aliquot."""
    ranked = samples.sort_index(ascending=False).sort_values("type", kind="stable")
    spare = ranked["patient"].notna() & ranked.duplicated("patient")
    for patient in ranked["patient"][spare & ranked["type"].isna()]:
        raise CoverslipError(
            f"Patient {patient} has several RNA samples "
            f"({some(samples.index[samples['patient'] == patient])}). Choose one each with --where."
        )
    if spare.any():
        ledger.rule(
            f"For {count(ranked['patient'][spare].nunique(), 'patient')} with several samples, "
            "one sets the group: the primary tumour, and then the latest aliquot."
        )
    return ~spare


def describe_samples(
    matrices: pd.Series,
    table: Table | None,
    links: pd.DataFrame | None,
    settings: SignatureSettings,
    ledger: Ledger,
) -> pd.DataFrame:
    """By sample: patient, matrix, cohort, used. `matrices` names each sample's file."""
    barcodes = matrices.index.map(_barcode)
    samples = pd.DataFrame({"matrix": matrices, "cohort": matrices})
    samples["patient"] = pd.Series(map(tcga_patient, barcodes), matrices.index, object)
    samples["type"] = pd.Series(map(sample_type, barcodes), matrices.index, float)
    samples = _drop(samples, samples["type"] >= 10, "by its barcode it is no tumour", ledger)
    if table and links is not None:
        named = _single(by_sample(links, links["patient"]), "patient", table)
        samples["patient"] = named.reindex(samples.index).astype(object).fillna(samples["patient"])
        # A control or a normal sample would move every score, and could become a group.
        strangers = samples["patient"].isna() & ~samples.index.isin(links["sample"])
        samples = _drop(samples, strangers, "no row of the table names it", ledger)
        for condition in settings.where:
            kept = links["sample"][rows_where(table, condition).loc[links["row"]].to_numpy()]
            failing = ~samples.index.to_series().isin(kept)
            samples = _drop(samples, failing, f"no row of it fits {condition}", ledger)
        if settings.by:
            cohorts = _single(column_of(links, table, settings.by, "--by"), "cohort", table)
            samples["cohort"] = cohorts
            samples = _drop(samples, samples["cohort"].isna(), "it has no cohort", ledger)
            mixed = samples.groupby("cohort")["matrix"].transform("nunique") > 1
            samples.loc[mixed, "cohort"] += " (" + samples["matrix"][mixed] + ")"
    elif settings.patient:
        samples["patient"] = samples.index
    if unknown := int(samples["patient"].isna().sum()):
        ledger.rule(
            f"The patient of {count(unknown, 'sample')} is not known, so `run` cannot use them. "
            "Give a TABLE of samples and patients, or --patient sample if they are named alike."
        )
    return samples.assign(used=_chosen(samples, ledger))
