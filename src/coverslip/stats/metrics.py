"""Metrics under many weightings of the samples at once, which is the bootstrap.

`weights` is (weightings, samples) throughout. A metric that is undefined for a weighting is NaN.
"""

from typing import Literal

import numpy as np

Z = 1.959964
"""Standard errors to each side of a 95% interval."""


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def mean_of_defined(
    values: np.ndarray | list[np.ndarray], sizes: np.ndarray | int = 1
) -> np.ndarray:
    """The mean over the first axis, leaving out NaN."""
    stacked = np.asarray(values)
    return _ratio(np.nansum(stacked * sizes, axis=0), (np.isfinite(stacked) * sizes).sum(axis=0))


def ranking_metrics(
    truth: np.ndarray, score: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """AUROC and average precision of one class against the rest."""
    order = np.argsort(-score, kind="stable")
    positives, negatives = order[truth[order]], order[~truth[order]]

    def above(rows: np.ndarray, *sides: Literal["left", "right"]) -> list[np.ndarray]:
        """The weight of those that outrank each positive; on the right, with those that tie."""
        sums = np.zeros((len(weights), len(rows) + 1))
        np.cumsum(weights.take(rows, axis=1), axis=1, out=sums[:, 1:])
        places = (np.searchsorted(-score[rows], -score[positives], side) for side in sides)
        return [sums[:, -1], *(sums.take(own, axis=1) for own in places)]

    def summed(values: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", own, values)

    own, (all_hits, hits) = weights.take(positives, axis=1), above(positives, "right")
    all_alarms, higher, false_alarms = above(negatives, "left", "right")
    pairs, precision = all_hits * all_alarms, hits / np.maximum(hits + false_alarms, 1e-12)
    return {
        "auroc": _ratio(pairs - (summed(higher) + summed(false_alarms)) / 2, pairs),
        "auprc": _ratio(summed(precision), all_hits * (pairs > 0)),
    }


def decision_metrics(
    labels: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    scored: list[int],
    weights: np.ndarray,
) -> dict[str, np.ndarray]:
    """Per-class metrics are averaged over `scored`: the positive class, or all of several."""
    classes = np.arange(probabilities.shape[1])
    truth, called = labels[:, None] == classes, predicted[:, None] == classes
    total = weights.sum(axis=1)
    actual, calls, hits = ((weights @ part).T for part in (truth, called, truth & called))
    recall = _ratio(hits, actual)
    squared_error = (weights @ (probabilities - truth) ** 2).T
    return {
        "accuracy": _ratio(hits.sum(axis=0), total),
        "balanced_accuracy": mean_of_defined(recall),
        "f1": mean_of_defined(_ratio(2 * hits, (actual + calls) * (actual > 0))[scored]),
        "sensitivity": mean_of_defined(recall[scored]),
        "specificity": mean_of_defined(1 - _ratio(calls - hits, total - actual)[scored]),
        "brier": _ratio(squared_error[scored].mean(axis=0), total),
    }


def recalls(
    labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray:
    """(classes, weightings)"""
    truth = np.eye(classes)[labels]
    return _ratio(weights @ (truth * (labels == predicted)[:, None]), weights @ truth).T


def kappa(one: np.ndarray, other: np.ndarray, costs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cohen's, given what each pair of classes costs as a disagreement."""
    first, second = (weights @ np.eye(len(costs))[own] for own in (one, other))
    by_chance = ((first @ costs) * second).sum(axis=1)
    return 1 - _ratio(weights.sum(axis=1) * (weights @ costs[one, other]), by_chance)


def grade_metrics(
    labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Quadratic-weighted kappa, the mean error in grades, and the share of errors of one grade."""
    gap = np.abs(labels - predicted)
    squared = np.subtract.outer(np.arange(classes), np.arange(classes)) ** 2
    return {
        "qwk": kappa(labels, predicted, squared, weights),
        "mae": _mean(gap, weights),
        "adjacent_errors": _ratio(weights @ (gap == 1), weights @ (gap > 0)),
    }


def agreement_metrics(
    one: np.ndarray, other: np.ndarray, classes: int, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """For a class: the chance that, where one of the two chose it, the other did too."""
    chosen = np.eye(classes)[one] + np.eye(classes)[other]
    specific = _ratio(weights @ (chosen * (chosen == 2)), weights @ chosen).T
    return {
        "kappa": kappa(one, other, 1 - np.eye(classes), weights),
        "agreement": _mean(one == other, weights),
    } | {f"agreement {number}": own for number, own in enumerate(specific)}


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _ratio(weights @ values, weights.sum(axis=1))


def _covariance(one: np.ndarray, other: np.ndarray, weights: np.ndarray) -> np.ndarray:
    one, other = one - one.mean(), other - other.mean()
    return _mean(one * other, weights) - _mean(one, weights) * _mean(other, weights)


def pearson(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    spread = _covariance(values, values, weights) * _covariance(predicted, predicted, weights)
    varies = spread > 1e-9 * values.var() * predicted.var()
    return _ratio(_covariance(values, predicted, weights), np.sqrt(np.where(varies, spread, 0)))


def error_metrics(
    values: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    squared = _mean((values - predicted) ** 2, weights)
    return {
        "r2": 1 - _ratio(squared, _covariance(values, values, weights)),
        "mae": _mean(np.abs(values - predicted), weights),
        "rmse": np.sqrt(squared),
    }
