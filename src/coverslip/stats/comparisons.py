"""Paired tests between models on the same patients, corrected for their number."""

from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from coverslip.stats.intervals import Scores, spread
from coverslip.stats.metrics import Z
from coverslip.stats.truth import CHANCE

Name = TypeVar("Name")


class Difference(NamedTuple):
    difference: float
    ci_low: float
    ci_high: float
    p: float


def difference(one: Scores, other: Scores, metric: str | None = None) -> Difference:
    """`one` minus `other`, by default in the main metric."""
    name = metric or one.held_out.main
    gap = one.estimates[name].value - other.estimates[name].value
    error = one.held_out.widening * spread(one.resampled[name] - other.resampled[name])
    p = float(2 * ndtr(-abs(gap) / max(error, 1e-9))) if error >= 0 else np.nan
    return Difference(gap, gap - Z * error, gap + Z * error, p)


def holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = p_values[order] * np.arange(len(p_values), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def compare_all(scores: dict[str, Scores]) -> pd.DataFrame:
    """Every pair, in the order given: first, second, difference, ci_low, ci_high, p, p_holm."""
    rows = [(a, b, *difference(scores[a], scores[b])) for a, b in combinations(scores, 2)]
    table = pd.DataFrame(rows, columns=["first", "second", *Difference._fields])
    return table.assign(p_holm=holm(table["p"].to_numpy(float)))


def beats_chance(scores: Scores, tried: int = 1) -> bool:
    """For the best of several, the interval is widened as Bonferroni does."""
    return scores.lower_limit(float(-ndtri(0.025 / tried))) > CHANCE[scores.held_out.main]


def against_best(scores: dict[Name, Scores], metric: str) -> dict[Name, dict[str, Any]]:
    """Each one's estimate, p_holm and verdict. As the data chose the best, all pairs count."""
    values = {name: own.estimates[metric] for name, own in scores.items()}
    best = max(values, key=lambda name: np.nan_to_num(values[name].value, nan=-np.inf))
    pairs = list(combinations(scores, 2))
    adjusted = holm(np.array([difference(scores[a], scores[b], metric).p for a, b in pairs]))
    found = {best: {"p_holm": np.nan, "verdict": "best"}}
    for (first, second), p in zip(pairs, adjusted, strict=True):
        if best in (first, second):
            verdict = "worse" if p < 0.05 else "not separable"
            found[second if first == best else first] = {"p_holm": p, "verdict": verdict}
    return {name: {"metric": metric} | own._asdict() | found[name] for name, own in values.items()}
