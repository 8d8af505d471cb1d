"""Ridge models on one vector a sample: logistic, Cox and least squares.

Each chooses its penalty by cross-validation within its training patients.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax

from coverslip.learn.bags import Bags
from coverslip.learn.model import Fitted, Output, Tensors, Training, balancing_weights, standardiser
from coverslip.learn.splits import inner_folds
from coverslip.stats.cox import PartialLikelihood, fit_cox
from coverslip.stats.truth import Truth

Scaling = tuple[np.ndarray, np.ndarray]


class _Path:
    """Fits on one set of rows, from the heaviest penalty down, each starting from the last."""

    penalties = 10.0 ** np.arange(5, -1.1, -0.5)
    folds = 5

    def __init__(self, vectors: np.ndarray, truth: Truth, scaling: Scaling | None) -> None:
        self.truth, (self.centre, self.spread) = truth, scaling or standardiser(vectors)
        self.start((vectors - self.centre) / self.spread)

    def start(self, scaled: np.ndarray) -> None:
        # The solution lies in the span of the rows, which is narrower than a wide vector.
        self.left, self.sizes, self.basis = np.linalg.svd(scaled.astype(float), full_matrices=False)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    @staticmethod
    def loss(scores: np.ndarray, truth: Truth, rows: np.ndarray) -> float:
        """Of `rows`, given the scores of all."""
        raise NotImplementedError

    def fit(self, penalty: float) -> Tensors:
        weight, bias = self.solve(penalty)
        return {"centre": self.centre, "spread": self.spread, "weight": weight, "bias": bias}


class _Logistic(_Path):
    penalties = 10.0 ** np.arange(4, -1.1, -0.5)
    folds = 3

    def start(self, scaled: np.ndarray) -> None:
        from sklearn.linear_model import LogisticRegression

        self.scaled = scaled
        self.regression = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=500)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        fitted = self.regression.set_params(C=1 / penalty).fit(self.scaled, self.truth.values)
        weight, bias = fitted.coef_, fitted.intercept_
        if len(bias) == 1:
            return np.vstack([0 * weight, weight]), np.r_[0, bias]
        return weight.copy(), bias.copy()

    @staticmethod
    def loss(scores: np.ndarray, truth: Truth, rows: np.ndarray) -> float:
        own = log_softmax(scores[rows], axis=1)[np.arange(rows.sum()), truth.values[rows]]
        return float(-own @ balancing_weights(truth.values)[rows])


class _LeastSquares(_Path):
    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        mean = self.truth.values.mean()
        along = (self.truth.values - mean) @ self.left * self.sizes / (self.sizes**2 + penalty)
        return (along @ self.basis)[None], np.array([mean])

    @staticmethod
    def loss(scores: np.ndarray, truth: Truth, rows: np.ndarray) -> float:
        return float(((scores[rows, 0] - truth.values[rows]) ** 2).sum())


class _Cox(_Path):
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


_PATHS = {"classes": _Logistic, "grades": _Logistic, "number": _LeastSquares, "survival": _Cox}


def apply_linear(tensors: Tensors, vectors: np.ndarray) -> np.ndarray:
    scaled = (vectors.astype(np.float64) - tensors["centre"]) / tensors["spread"]
    return scaled @ tensors["weight"].T + tensors["bias"]


def fit_linear(
    vectors: np.ndarray,
    truth: Truth,
    patients: np.ndarray,
    seed: int,
    scaling: Scaling | None = None,
) -> Fitted:
    kind = _PATHS[truth.kind]
    fold = inner_folds(truth, patients, kind.folds, seed)
    held = [fold == number for number in np.unique(fold)]
    if truth.classes:
        held = [rows for rows in held if len(np.unique(truth.values[~rows])) == truth.classes]
    paths = [kind(vectors[~rows], truth[~rows], scaling) for rows in held]
    losses, unseen = [], []
    for penalty in kind.penalties:
        losses.append(0.0)
        unseen.append(np.full((len(truth), truth.classes or 1), np.nan))
        for rows, path in zip(held, paths, strict=True):
            scores = apply_linear(path.fit(penalty), vectors)
            losses[-1] += kind.loss(scores, truth, rows) / len(truth)
            unseen[-1][rows] = scores[rows]
        if len(losses) - np.argmin(losses) > 2:
            break
    best = int(np.argmin(losses))
    trials = [
        {"penalty": kind.penalties[place], "inner_loss": loss, "chosen": place == best}
        for place, loss in enumerate(losses)
    ]
    return Fitted(kind(vectors, truth, scaling).fit(kind.penalties[best]), unseen[best], trials)


@dataclass(frozen=True)
class Linear:
    """On the mean of each bag."""

    kinds: tuple[str, ...]

    def fit(self, training: Training) -> Fitted:
        return fit_linear(training.bags.means(), training.truth, training.patients, training.seed)

    def predict(self, tensors: Tensors, loss: str, bags: Bags, device: torch.device) -> Output:
        return Output(apply_linear(tensors, bags.means()))
