"""Cox's proportional hazards, by Newton's method, with an optional ridge penalty."""

from dataclasses import dataclass

import numpy as np

_MAX_STEPS, _TOLERANCE = 50, 1e-9


class PartialLikelihood:
    """Efron's form, or Breslow's."""

    def __init__(self, time: np.ndarray, event: np.ndarray, *, efron: bool = True) -> None:
        self._order = np.lexsort((~event, time))
        time, self._event = time[self._order], event[self._order]
        self._cases = cases = np.flatnonzero(self._event)
        self._case_times = time[cases]
        # Sorted so, a time's events lead its risk set.
        self._start = np.searchsorted(time, time[cases])
        first, last = (
            np.searchsorted(time[cases], time[cases], side) for side in ("left", "right")
        )
        self._tied = first, last
        self._end = self._start + last - first
        self._removed = efron * (cases - self._start) / (last - first)
        self._passed = np.searchsorted(time[cases], time, "right")

    def _risk_sums(self, values: np.ndarray) -> np.ndarray:
        """For each event, the sum over those at risk, less its share of the tied events."""
        later = np.concatenate([values[::-1].cumsum(axis=0)[::-1], 0 * values[:1]])
        return ((1 - self._removed) * later[self._start].T + self._removed * later[self._end].T).T

    def _hazards(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifted = np.maximum(predictor[self._order] - predictor.max(), -300)
        return shifted, np.exp(shifted)

    def value(self, predictor: np.ndarray) -> float:
        shifted, hazard = self._hazards(predictor)
        return float(shifted[self._cases].sum() - np.log(self._risk_sums(hazard)).sum())

    def derivatives(
        self, x: np.ndarray, beta: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the information. `weights`, one a sample, scale each event's terms."""
        _, hazard = self._hazards(x @ beta)
        x, total = x[self._order], self._risk_sums(hazard)
        events = self._event * (1.0 if weights is None else weights[self._order])
        own = events[self._cases]
        exposure = np.r_[0, (own / total).cumsum()][self._passed]
        relief = np.r_[0, (own * self._removed / total).cumsum()]
        exposure[self._cases] -= relief[self._tied[1]] - relief[self._tied[0]]
        expected = hazard * exposure
        means = self._risk_sums(hazard[:, None] * x) / total[:, None]
        return (events - expected) @ x, (x.T * expected) @ x - (means.T * own) @ means

    def baseline(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The times of the events, and the cumulative hazard at a predictor of 0."""
        return self._case_times, (1 / self._risk_sums(np.exp(predictor[self._order]))).cumsum()


class Stratified:
    """Each stratum has a baseline hazard of its own."""

    def __init__(
        self, time: np.ndarray, event: np.ndarray, strata: np.ndarray, *, efron: bool = True
    ) -> None:
        self._parts = [
            (rows, PartialLikelihood(time[rows], event[rows], efron=efron))
            for rows in (np.flatnonzero(strata == name) for name in np.unique(strata[event]))
        ]

    def value(self, predictor: np.ndarray) -> float:
        return sum(part.value(predictor[rows]) for rows, part in self._parts)

    def derivatives(
        self, x: np.ndarray, beta: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        each = [
            part.derivatives(x[rows], beta, None if weights is None else weights[rows])
            for rows, part in self._parts
        ]
        gradient, information = (np.sum(own, axis=0) for own in zip(*each, strict=True))
        return gradient, information


@dataclass(frozen=True)
class CoxFit:
    beta: np.ndarray
    information: np.ndarray
    log_likelihood: float

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.diag(np.linalg.inv(self.information)))


def fit_cox(
    x: np.ndarray,
    likelihood: PartialLikelihood | Stratified,
    penalty: float = 0.0,
    start: np.ndarray | None = None,
) -> CoxFit:
    """Maximise the log likelihood less `penalty` / 2 times the squared coefficients."""

    def objective(beta: np.ndarray) -> float:
        return likelihood.value(x @ beta) - penalty / 2 * float(beta @ beta)

    beta = np.zeros(x.shape[1]) if start is None else start
    for _ in range(_MAX_STEPS):
        gradient, information = likelihood.derivatives(x, beta)
        gradient, information = (
            gradient - penalty * beta,
            information + (penalty + 1e-12) * np.eye(len(beta)),
        )
        step, before = np.linalg.solve(information, gradient), objective(beta)
        while objective(beta + step) < before - _TOLERANCE:
            step = step / 2
        beta = beta + step
        if gradient @ step < _TOLERANCE:
            break
    return CoxFit(beta, information, likelihood.value(x @ beta))
