"""Ridge models on one vector a sample: logistic, Cox and least squares.

Each chooses its penalty by cross-validation within its training patients.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax

from coverslip.learn.bags import Bags
from coverslip.learn.imbalance import WEIGHTS, sample_weights
from coverslip.learn.logistic import Logistic
from coverslip.learn.model import Fitted, Output, Tensors, Training, in_parts, standardiser
from coverslip.learn.splits import inner_folds
from coverslip.stats.cox import PartialLikelihood, fit_cox
from coverslip.stats.truth import Truth

Scaling = tuple[np.ndarray, np.ndarray]

_ROUGHLY, _EXACTLY = 3e-4, 1e-8  # enough to choose a penalty; the final fit


class _Ridge:
    """Fits on one set of rows, from the heaviest penalty down, each starting from the last."""

    def __init__(self, vectors: np.ndarray, truth: Truth, scaling: Scaling | None) -> None:
        self.truth, (self.centre, self.spread) = truth, scaling or standardiser(vectors)
        scaled = ((vectors - self.centre) / self.spread).astype(float)
        # The solution lies in the span of the rows, which is narrower than a wide vector.
        self.left, self.sizes, self.basis = np.linalg.svd(scaled, full_matrices=False)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    @staticmethod
    def loss(scores: np.ndarray, truth: Truth, rows: np.ndarray) -> float:
        """Of `rows`, given the scores of all."""
        raise NotImplementedError

    def fit(self, penalty: float) -> Tensors:
        weight, bias = self.solve(penalty)
        return {"centre": self.centre, "spread": self.spread, "weight": weight, "bias": bias}


class _LeastSquares(_Ridge):
    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        mean = self.truth.values.mean()
        along = (self.truth.values - mean) @ self.left * self.sizes / (self.sizes**2 + penalty)
        return (along @ self.basis)[None], np.array([mean])

    @staticmethod
    def loss(scores: np.ndarray, truth: Truth, rows: np.ndarray) -> float:
        return float(((scores[rows, 0] - truth.values[rows]) ** 2).sum())


class _Cox(_Ridge):
    along: np.ndarray | None = None

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        likelihood = PartialLikelihood(self.truth.values, self.truth.events)
        self.along = fit_cox(self.left * self.sizes, likelihood, penalty, self.along).beta
        return (self.along @ self.basis)[None], np.zeros(1)

    @staticmethod
    def loss(scores: np.ndarray, truth: Truth, rows: np.ndarray) -> float:
        # What the rows add to the likelihood (Verweij and van Houwelingen, 1993).
        def likelihood(own: np.ndarray) -> float:
            return PartialLikelihood(truth.values[own], truth.events[own]).value(scores[own, 0])

        return likelihood(~rows) - likelihood(rows | ~rows)


class _RidgePath:
    """The inner folds' fits at each penalty in turn, and then the final one."""

    penalties = 10.0 ** np.arange(5, -1.1, -0.5)

    def __init__(
        self, vectors: np.ndarray, truth: Truth, held: list[np.ndarray], scaling: Scaling | None
    ) -> None:
        self._kind = _Cox if truth.kind == "survival" else _LeastSquares
        self._vectors, self._truth, self._scaling = vectors, truth, scaling
        self._inner = [self._kind(vectors[~rows], truth[~rows], scaling) for rows in held]

    def scores(self, penalty: float) -> list[np.ndarray]:
        return [apply_linear(inner.fit(penalty), self._vectors) for inner in self._inner]

    def loss(self, scores: np.ndarray, rows: np.ndarray) -> float:
        return self._kind.loss(scores, self._truth, rows)

    def final(self, penalty: float) -> Tensors:
        return self._kind(self._vectors, self._truth, self._scaling).fit(penalty)


class _LogisticPath:
    """The same for classes. The folds share one matrix, and differ only in their weights."""

    penalties = 10.0 ** np.arange(4, -1.1, -0.5)

    def __init__(
        self,
        vectors: np.ndarray,
        truth: Truth,
        held: list[np.ndarray],
        scaling: Scaling | None,
        remedy: str,
    ) -> None:
        self._centre, self._spread = scaling or standardiser(vectors)
        vectors -= self._centre
        vectors /= self._spread
        self._labels, self._weights = truth.values, sample_weights(truth.values, remedy)
        self._solver = Logistic(vectors.astype(np.float32, copy=False), truth.values, truth.classes)
        self._inner = np.zeros((len(held), len(truth)))
        for weights, rows in zip(self._inner, held, strict=True):
            weights[~rows] = sample_weights(truth.values[~rows], remedy)
        self._last = np.zeros((max(len(held), 1), truth.classes, vectors.shape[1] + 1))
        self._means: dict[float, np.ndarray] = {}

    def scores(self, penalty: float) -> list[np.ndarray]:
        if len(self._inner):
            self._last = self._solver.solve(self._inner, penalty, self._last, _ROUGHLY)
        self._means[penalty] = self._last.mean(axis=0, keepdims=True)
        return [own.T for own in self._solver.logits(self._last)[: len(self._inner)]]

    def loss(self, scores: np.ndarray, rows: np.ndarray) -> float:
        own = log_softmax(scores[rows], axis=1)[np.arange(rows.sum()), self._labels[rows]]
        return float(-own @ self._weights[rows])

    def final(self, penalty: float) -> Tensors:
        (fit,) = self._solver.solve(self._weights[None], penalty, self._means[penalty], _EXACTLY)
        scaling = {"centre": self._centre, "spread": self._spread}
        return scaling | {"weight": fit[:, :-1], "bias": fit[:, -1]}


def apply_linear(tensors: Tensors, vectors: np.ndarray) -> np.ndarray:
    weight, centre = (tensors["weight"] / tensors["spread"]).T, tensors["centre"].astype(float)
    return np.concatenate([(own - centre) @ weight for own in in_parts(vectors)]) + tensors["bias"]


def fit_linear(
    vectors: np.ndarray,
    truth: Truth,
    patients: np.ndarray,
    seed: int,
    scaling: Scaling | None = None,
    remedy: str = WEIGHTS,
) -> Fitted:
    """`vectors` may be overwritten."""
    fold = inner_folds(truth, patients, 3 if truth.classes else 5, seed)
    held = [fold == number for number in np.unique(fold)]
    path: _RidgePath | _LogisticPath
    if truth.classes:
        held = [rows for rows in held if len(np.unique(truth.values[~rows])) == truth.classes]
        path = _LogisticPath(vectors, truth, held, scaling, remedy)
    else:
        path = _RidgePath(vectors, truth, held, scaling)
    losses, unseen = [], []
    for penalty in path.penalties:
        losses.append(0.0)
        unseen.append(np.full((len(truth), truth.classes or 1), np.nan))
        for rows, scores in zip(held, path.scores(penalty), strict=True):
            losses[-1] += path.loss(scores, rows) / len(truth)
            unseen[-1][rows] = scores[rows]
        if len(losses) - np.argmin(losses) > 2:
            break
    best = int(np.argmin(losses))
    trials = [
        {"penalty": path.penalties[place], "inner_loss": loss, "chosen": place == best}
        for place, loss in enumerate(losses)
    ]
    return Fitted(path.final(path.penalties[best]), unseen[best], trials)


@dataclass(frozen=True)
class Linear:
    kinds: tuple[str, ...]
    variants: tuple[str, ...] = ()
    takes_means: bool = True

    def fit(self, training: Training) -> Fitted:
        known = training.bags.means(), training.truth, training.patients
        return fit_linear(*known, training.seed, remedy=training.remedy)

    def predict(self, tensors: Tensors, loss: str, bags: Bags, device: torch.device) -> Output:
        return Output(apply_linear(tensors, bags.means()))
