"""Kaplan-Meier curves, the log-rank test and concordance. A higher risk means an earlier event."""

from dataclasses import dataclass

import numpy as np

from coverslip.stats.metrics import Z, ranking_metrics

_PAIRS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Curve:
    """A step function of time that starts at 1."""

    times: np.ndarray
    values: np.ndarray
    log_variance: np.ndarray
    """Greenwood's sum."""

    def at(self, times: np.ndarray | float) -> np.ndarray:
        return np.r_[1, self.values][np.searchsorted(self.times, times, side="right")]

    def before(self, times: np.ndarray) -> np.ndarray:
        return np.r_[1, self.values][np.searchsorted(self.times, times, side="left")]

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise 95% limits, on the log-log scale."""
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = np.nan_to_num(Z * np.sqrt(self.log_variance) / -np.log(self.values))
        return self.values ** np.exp(spread), self.values ** np.exp(-spread)


def at_risk(time: np.ndarray, times: np.ndarray) -> np.ndarray:
    return len(time) - np.searchsorted(np.sort(time), times)


def kaplan_meier(time: np.ndarray, event: np.ndarray, *, of_censoring: bool = False) -> Curve:
    """At one time, events come before censorings."""
    times, place = np.unique(time, return_inverse=True)
    left, ended = at_risk(time, times), np.bincount(place, event, len(times))
    if of_censoring:
        left, ended = left - ended, np.bincount(place, ~event, len(times))
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.cumsum(ended / (left * (left - ended)))
    return Curve(times, np.cumprod(1 - ended / np.maximum(left, 1)), variance)


def log_rank(time: np.ndarray, event: np.ndarray, group: np.ndarray) -> float:
    """Chi-squared, with one degree of freedom fewer than there are groups."""
    times, ended = np.unique(time[event], return_counts=True)
    left, members = at_risk(time, times), group == np.unique(group)[1:, None]
    shares = np.array([at_risk(time[own], times) / left for own in members]).reshape(
        len(members), len(times)
    )
    spread = ended * (left - ended) / np.maximum(left - 1, 1)
    variance = np.diag(shares @ spread) - (shares * spread) @ shares.T
    excess = (members & event).sum(axis=1) - shares @ ended
    return float(excess @ np.linalg.pinv(variance) @ excess) if variance.any() else np.nan


def concordant_pairs(
    time: np.ndarray,
    event: np.ndarray,
    risk: np.ndarray,
    weights: np.ndarray,
    event_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """(2, weightings): the weight of the pairs in the right order, and of all comparable pairs."""
    sums, cases = np.zeros((2, len(weights))), np.flatnonzero(event)
    step, first = max(_PAIRS_AT_ONCE // max(len(time), 1), 1), weights * event_weights
    for rows in (cases[start : start + step] for start in range(0, len(cases), step)):
        own = time[rows, None]
        comparable = (own < time) | ((own == time) & ~event)
        right = comparable * (np.sign(risk[rows, None] - risk) + 1) / 2
        sums += [((first[:, rows] @ pairs) * weights).sum(axis=1) for pairs in (right, comparable)]
    return sums


@dataclass(frozen=True)
class Follow:
    """How long a cohort was followed: what the metrics that weigh for censoring need."""

    uncensored: Curve
    limit: float
    """Uno's C counts the events before it."""
    auc_time: float

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray, auc_time: float | None) -> "Follow":
        usual = np.median(time[event] if event.any() else time)
        # Beyond nine tenths of the follow-up, a few patients would carry very large weights.
        limit = float(np.quantile(time, 0.9))
        uncensored = kaplan_meier(time, event, of_censoring=True)
        return cls(uncensored, limit, auc_time or float(f"{usual:.2g}"))

    def metrics(
        self, time: np.ndarray, event: np.ndarray, risk: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        inverse = 1 / self.uncensored.before(time)
        harrell = concordant_pairs(time, event, risk, weights)
        uno = concordant_pairs(time, event, risk, weights, inverse**2 * (time < self.limit))
        case = event & (time <= self.auc_time)
        known = weights * np.where(case, inverse, time > self.auc_time)
        with np.errstate(invalid="ignore"):
            found = {"c_index": harrell[0] / harrell[1], "uno_c": uno[0] / uno[1]}
        return found | {"time_auc": ranking_metrics(case, risk, known)["auroc"]}
