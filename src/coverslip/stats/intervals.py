"""95% intervals from a bootstrap over patients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from coverslip.stats.held_out import HeldOut, Metrics
from coverslip.stats.metrics import Z

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2_000_000
_RANGES: dict[str, tuple[float, float]] = {"qwk": (-1, 1), "kappa": (-1, 1), "r2": (-np.inf, 1)}
_RANGES |= dict.fromkeys(("mae", "rmse"), (0, np.inf))
_RANKING = ("auroc", "c_index", "auprc", "uno_c", "time_auc", "within")


class Estimate(NamedTuple):
    value: float
    ci_low: float
    ci_high: float


@dataclass(frozen=True)
class Scores:
    held_out: HeldOut
    table: pd.DataFrame
    """metric, value, ci_low, ci_high, fold_sd. The main metric comes first."""
    resampled: Metrics
    """Each metric in each resample."""
    by_fold: np.ndarray
    recalls: list[Estimate]
    """Of each class."""

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        rows = self.table[["metric", *Estimate._fields]].itertuples(index=False)
        return {name: Estimate(*map(float, values)) for name, *values in rows}

    @property
    def main(self) -> Estimate:
        return self.estimates[self.held_out.main]

    def lower_limit(self, z: float) -> float:
        name = self.held_out.main
        return _estimate(self.held_out, name, self.main.value, self.resampled[name], z).ci_low


def spread(values: np.ndarray) -> float:
    defined = values[np.isfinite(values)]
    return float(defined.std(ddof=1)) if len(defined) > 1 else np.nan


def _fewest_patients(held_out: HeldOut) -> int:
    """Of the rarest class, or with an event."""
    truth = held_out.truth
    groups = (
        [truth.values == c for c in np.unique(truth.values)] if truth.classes else [truth.events]
    )
    return min((len(pd.unique(held_out.patients[rows])) for rows in groups), default=0)


def wilson(value: float, patients: float, z: float) -> np.ndarray:
    half = z * np.sqrt(max(value * (1 - value), 0) * patients + z**2 / 4)
    return np.clip(
        (value * patients + z**2 / 2 + np.array([-half, half])) / (patients + z**2), 0, 1
    )


def _correlation(held_out: HeldOut, value: float, error: float, z: float) -> np.ndarray:
    """On Fisher's scale, and no narrower than his formula: a bootstrap of a few patients is."""
    spare, inside = len(set(held_out.patients)) - 3, np.clip(value, -1 + 1e-9, 1 - 1e-9)
    if spare <= 0:
        return np.array([-1.0, 1.0])
    half = z * held_out.widening * np.fmax(error / (1 - inside**2), spare**-0.5)
    return np.tanh(np.arctanh(inside) + np.array([-half, half]))


def _estimate(
    held_out: HeldOut, name: str, value: float, resampled: np.ndarray, z: float = Z
) -> Estimate:
    half = z * spread(resampled) * held_out.widening
    if not np.isfinite(value):
        return Estimate(np.nan, np.nan, np.nan)
    if name == "pearson":
        return Estimate(value, *_correlation(held_out, value, spread(resampled), z))
    if name in ("kappa", "qwk") and value == 1:  # which never varies in a bootstrap
        low = wilson(1, 2 * _fewest_patients(held_out) / held_out.widening**2, z)[0]
        return Estimate(value, 2 * low - 1, 1.0)
    if name in _RANGES:
        return Estimate(value, *np.clip([value - half, value + half], *_RANGES[name]))
    ranked = held_out[held_out.rankable()] if name in _RANKING else held_out
    widest = wilson(value, _fewest_patients(ranked) / held_out.widening**2, z)
    variance = value * (1 - value)
    if not (half > 1e-9 and variance > 1e-12):  # a perfect score never varies in a bootstrap
        return Estimate(value, *widest)
    # Symmetric on the logit scale, so that it stays between 0 and 1.
    limits = expit(logit(value) + np.array([-half, half]) / variance)
    # Near 1 that scale explodes. A concordance varies no more than a share of the rarer class.
    bounded = name in _RANKING[:2] and not held_out.by_size
    return Estimate(value, *(np.clip(limits, *widest) if bounded else limits))


def _resample(
    statistic: Callable[[np.ndarray], Metrics], patients: np.ndarray, seed: int, resamples: int
) -> Metrics:
    """With one seed and the same patients, two models see the same resamples."""
    names, patient = np.unique(patients, return_inverse=True)
    rng, chances = np.random.default_rng(seed), np.full(len(names), 1 / len(names))
    step = max(_WEIGHTS_AT_ONCE // len(patient), 1)
    draws = [
        statistic(
            (1.0 * rng.multinomial(len(names), chances, min(step, resamples - done))).take(
                patient, 1
            )
        )
        for done in range(0, resamples, step)
    ]
    return {name: np.concatenate([draw[name] for draw in draws]) for name in draws[0]}


def estimate_all(
    held_out: HeldOut, statistic: Callable[[np.ndarray], Metrics], seed: int
) -> dict[str, Estimate]:
    resampled = _resample(statistic, held_out.patients, seed, RESAMPLES)
    whole = statistic(np.ones((1, len(held_out.truth))))
    return {name: _estimate(held_out, name, own[0], resampled[name]) for name, own in whole.items()}


def score(held_out: HeldOut, seed: int, resamples: int = RESAMPLES) -> Scores:
    def statistic(weights: np.ndarray) -> Metrics:
        each = enumerate(held_out.recalls(weights))
        return held_out.metrics(weights) | {f"recall {number}": own for number, own in each}

    resampled, labels = _resample(statistic, held_out.patients, seed, resamples), held_out.truth
    everyone = np.ones((1, len(labels)))
    by_fold = held_out.metrics((held_out.folds == np.unique(held_out.folds)[:, None]) * 1.0)
    rows = [
        (name, *_estimate(held_out, name, value, resampled[name]), spread(by_fold[name]))
        for name, (value,) in held_out.metrics(everyone).items()
    ]
    recalls = [
        _estimate(held_out[labels.values == c], "recall", value, resampled[f"recall {c}"])
        for c, (value,) in enumerate(held_out.recalls(everyone))
    ]
    table = pd.DataFrame(rows, columns=["metric", *Estimate._fields, "fold_sd"])
    return Scores(held_out, table, resampled, by_fold[held_out.main], recalls)


def average(scores: list[Scores]) -> Scores:
    """Of several models on the same folds and resamples."""
    held_out, rows = scores[0].held_out, []
    resampled = {n: np.mean([s.resampled[n] for s in scores], axis=0) for n in scores[0].estimates}
    for name, own in resampled.items():
        value = float(np.mean([s.estimates[name].value for s in scores]))
        rows.append((name, *_estimate(held_out, name, value, own)))
    table = pd.DataFrame(rows, columns=["metric", *Estimate._fields])
    return Scores(held_out, table, resampled, np.mean([s.by_fold for s in scores], axis=0), [])


def score_within(held_out: HeldOut, groups: np.ndarray, seed: int) -> Estimate:
    """Concordance among samples of one group, such as a site. NaN if no group has a pair."""

    def statistic(weights: np.ndarray) -> Metrics:
        return {"within": held_out.concordance_within(groups, weights)}

    (value,) = statistic(np.ones((1, len(groups))))["within"]
    resampled = _resample(statistic, held_out.patients, seed, RESAMPLES if value >= 0 else 1)
    paired = held_out[held_out.rankable(groups)] if value >= 0 else held_out
    return _estimate(paired, "within", value, resampled["within"])
