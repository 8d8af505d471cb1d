"""One row a patient: the truth, the traits, and each model's held-out percentile."""

import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.learn.validation import Validation


def percentiles(rows: pd.DataFrame, column: str) -> pd.Series:
    """By patient. Taken within a fold, as folds share no scale, and averaged over repeats."""
    by_patient = rows.groupby(["repeat", "fold", "patient"], dropna=False)[column].mean()
    by_fold = by_patient.groupby(["repeat", "fold"], dropna=False)
    return (100 * (by_fold.rank() - 0.5) / by_fold.transform("size")).groupby("patient").mean()


def patient_table(target: Target, validations: list[Validation]) -> pd.DataFrame:
    """Indexed by patient."""
    patients = target.units.groupby("patient")
    if target.kind == "survival":
        columns = {"time": patients["time"].first(), "event": patients["event"].first().astype(int)}
        scored = {"risk": "risk"}
    elif target.classes:
        columns = {target.name: patients["label"].agg(lambda own: " | ".join(sorted(set(own))))}
        shown = [target.positive] if target.positive else target.classes
        scored = {name: f"prob_{name}" for name in shown}
    else:
        columns, scored = {target.name: patients["label"].mean()}, {"predicted": "predicted"}
    for name, values in target.patient_traits().items():
        columns.setdefault(f"{name}_column" if name in ("time", "event") else str(name), values)
    for validation in validations:
        card = validation.final.card
        for name, column in scored.items():
            title = f"{target.name}_{name}_{card.encoder}_{card.model}_percentile"
            columns[title] = percentiles(validation.predictions, column)
    return pd.DataFrame(columns)
