"""Paired tests between models on the same patients, corrected for their number."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from coverslip.stats.intervals import Scores, spread
from coverslip.stats.metrics import Z
from coverslip.stats.truth import CHANCE


class Difference(NamedTuple):
    difference: float
    ci_low: float
    ci_high: float
    p: float


def difference(one: Scores, other: Scores) -> Difference:
    """`one` minus `other`, in the main metric."""
    gap = one.main.value - other.main.value
    error = one.held_out.widening * spread(one.resampled - other.resampled)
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
