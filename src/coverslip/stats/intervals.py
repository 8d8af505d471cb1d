"""Metrics of held-out predictions, with 95% intervals from a bootstrap over patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from coverslip.stats.metrics import decision_metrics, mean_of_defined, ranking_metrics

RESAMPLES = 1000
_Z = 1.959964
_WEIGHTS_AT_ONCE = 2_000_000

# Folds share their training patients, so resampling their predictions understates the spread.
_CROSS_VALIDATION_WIDENING = np.sqrt(2)


@dataclass(frozen=True)
class HeldOut:
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    patients: np.ndarray
    folds: np.ndarray
    """All the same for a test set."""
    positive: int | None

    @property
    def widening(self) -> float:
        return _CROSS_VALIDATION_WIDENING if len(np.unique(self.folds)) > 1 else 1.0

    @property
    def scored(self) -> list[int]:
        every = list(range(self.probabilities.shape[1]))
        return every if self.positive is None else [self.positive]

    def metrics(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        # Scores of different folds share no scale, so they are ranked within folds only.
        by_fold = []
        for fold in np.unique(self.folds):
            rows = self.folds == fold
            labels, scores, own = self.labels[rows], self.probabilities[rows], weights[:, rows]
            by_fold.append([ranking_metrics(labels == c, scores[:, c], own) for c in self.scored])
        ranking = {
            name: mean_of_defined([mean_of_defined([c[name] for c in fold]) for fold in by_fold])
            for name in by_fold[0][0]
        }
        decided = self.labels, self.predicted, self.probabilities, self.scored
        return ranking | decision_metrics(*decided, weights)


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame
    """metric, value, ci_low, ci_high, fold_sd"""
    auroc: float
    resampled_auroc: np.ndarray
    widening: float


def _spread(values: np.ndarray) -> float:
    defined = values[np.isfinite(values)]
    return float(defined.std(ddof=1)) if len(defined) > 1 else np.nan


def _interval(value: float, error: float, patients: int) -> tuple[float, float]:
    """Symmetric on the logit scale, so that it stays between 0 and 1."""
    variance = value * (1 - value)
    if not (error > 1e-9 and variance > 1e-12):
        # A perfect score never varies in a bootstrap, so count its patients as Wilson does.
        from scipy.stats import binomtest

        wilson = binomtest(round(value * patients), patients).proportion_ci(method="wilson")
        return min(wilson.low, value), max(wilson.high, value)
    half = _Z * error / variance
    return float(expit(logit(value) - half)), float(expit(logit(value) + half))


def score(held_out: HeldOut, seed: int, resamples: int = RESAMPLES) -> Scores:
    """With one seed and the same patients, two models see the same resamples."""
    names, patient = np.unique(held_out.patients, return_inverse=True)
    rng, chances = np.random.default_rng(seed), np.full(len(names), 1 / len(names))
    step = max(_WEIGHTS_AT_ONCE // len(patient), 1)
    draws = [
        held_out.metrics(
            rng.multinomial(len(names), chances, min(step, resamples - done))[:, patient] * 1.0
        )
        for done in range(0, resamples, step)
    ]
    resampled = {name: np.concatenate([draw[name] for draw in draws]) for name in draws[0]}
    whole = held_out.metrics(np.ones((1, len(patient))))
    per_fold = held_out.metrics((held_out.folds == np.unique(held_out.folds)[:, None]) * 1.0)
    rarest = min(len(set(patient[held_out.labels == c])) for c in np.unique(held_out.labels))

    rows = []
    for name, (value,) in whole.items():
        error = _spread(resampled[name]) * held_out.widening
        interval = _interval(value, error, rarest) if np.isfinite(value) else (np.nan, np.nan)
        rows.append((name, value, *interval, _spread(per_fold[name])))
    table = pd.DataFrame(rows, columns=["metric", "value", "ci_low", "ci_high", "fold_sd"])
    return Scores(table, float(whole["auroc"][0]), resampled["auroc"], held_out.widening)


def auroc_difference(one: Scores, other: Scores) -> tuple[float, float, float]:
    """`one` minus `other` on the same patients, and its interval."""
    gap = one.auroc - other.auroc
    half = float(_Z * one.widening * _spread(one.resampled_auroc - other.resampled_auroc))
    return gap, gap - half, gap + half
