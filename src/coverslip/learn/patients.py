"""One row a patient: the label, and each model's held-out percentile."""

import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.learn.validation import Validation


def patient_table(target: Target, validations: list[Validation]) -> pd.DataFrame:
    """Indexed by patient. Percentiles are taken within a fold, as folds share no scale."""
    labels = target.units.groupby("patient")["label"].agg(lambda own: " | ".join(sorted(set(own))))
    columns = {target.name: labels}
    for validation in validations:
        card = validation.final.card
        for name in [target.positive] if target.positive else target.classes:
            by_patient = validation.predictions.groupby(["fold", "patient"], dropna=False)
            by_fold = by_patient[f"prob_{name}"].mean().groupby("fold", dropna=False)
            percentile = 100 * (by_fold.rank() - 0.5) / by_fold.transform("size")
            title = f"{target.name}_{name}_{card.encoder}_{card.model}_percentile"
            columns[title] = percentile.droplevel("fold")
    return pd.DataFrame(columns)
