"""Agreement between two sets of labels, and whether errors fall where raters disagree."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from coverslip.stats.comparisons import Difference
from coverslip.stats.held_out import HeldOut, Metrics
from coverslip.stats.intervals import Estimate, estimate_all
from coverslip.stats.metrics import Z, agreement_metrics, grade_metrics
from coverslip.stats.truth import Truth


def agreement(pair: HeldOut, seed: int) -> dict[str, Estimate]:
    """Between the pair's truth and its calls."""
    assert pair.predicted is not None
    labels = pair.truth.values, pair.predicted, pair.truth.classes

    def statistic(weights: np.ndarray) -> Metrics:
        ordered = pair.truth.kind == "grades"
        weighted = {"qwk": grade_metrics(*labels, weights)["qwk"]} if ordered else {}
        return weighted | agreement_metrics(*labels, weights)

    return estimate_all(pair, statistic, seed)


def agreement_of_two(one: np.ndarray, other: np.ndarray, seed: int) -> dict[str, float]:
    """Two yes-or-no labels of each patient: their table, concordance and kappa."""
    one, other, patients = one.astype(int), other.astype(int), np.arange(len(one))
    pair = HeldOut(
        truth=Truth.of_classes(one, 2),
        scores=np.eye(2)[other],
        predicted=other,
        patients=patients,
        folds=0 * patients,
    )
    counts, found = np.bincount(2 * one + other, minlength=4).tolist(), agreement(pair, seed)
    row = dict(zip(("neither", "second_only", "first_only", "both"), counts, strict=True))
    for name, own in (("concordance", found["agreement"]), ("kappa", found["kappa"])):
        row |= {name: own.value, f"{name}_low": own.ci_low, f"{name}_high": own.ci_high}
    return {"patients": len(one)} | row


def excess_errors(
    errors: np.ndarray, disputed: np.ndarray, patients: np.ndarray, strata: np.ndarray
) -> Difference:
    """How much commoner errors are among disputed samples of the same stratum.

    The test is the robust score test of a linear model, with patients as clusters. It keeps its
    level with few patients, and the interval holds the values that it does not reject.
    """
    table = pd.DataFrame({"error": errors, "disputed": disputed}, dtype=float)
    error, dispute = (table - table.groupby(strata).transform("mean")).to_numpy().T
    patient = np.unique(patients, return_inverse=True)[1]
    score, weight = np.bincount(patient, dispute * error), np.bincount(patient, dispute**2)
    if not weight.any() or not score.any():
        return Difference(np.nan, np.nan, np.nan, np.nan)

    def form(one: np.ndarray, other: np.ndarray) -> float:
        return one.sum() * other.sum() - Z**2 * (one @ other)

    a, b, c = form(weight, weight), form(score, weight), form(score, score)
    half = np.sqrt(max(b * b - a * c, 0))
    limits = np.clip([(b - half) / a, (b + half) / a], -1, 1) if a > 0 else (-1.0, 1.0)
    p = 2 * ndtr(-abs(score.sum()) / np.sqrt(score @ score))
    return Difference(score.sum() / weight.sum(), limits[0], limits[1], float(p))
