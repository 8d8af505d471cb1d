"""Ridge logistic regression on each bag's mean vector."""

import warnings

import numpy as np
import torch
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from coverslip.learn.bags import Bags
from coverslip.learn.model import Output, Tensors, Training, balancing_weights, standardiser
from coverslip.learn.splits import inner_folds

_STRENGTHS = 10.0 ** np.arange(-4, 1.1, 0.5)  # scikit-learn's C, from the heaviest penalty
_INNER_FOLDS = 3


class _Path:
    """Fits on one set of rows, each starting from the last."""

    def __init__(self, vectors: np.ndarray, labels: np.ndarray) -> None:
        from sklearn.linear_model import LogisticRegression

        self.centre, self.spread = standardiser(vectors)
        self.scaled, self.labels = (vectors - self.centre) / self.spread, labels
        self.regression = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=500)

    def fit(self, strength: float) -> Tensors:
        fitted = self.regression.set_params(C=strength).fit(self.scaled, self.labels)
        weight, bias = fitted.coef_, fitted.intercept_
        if len(bias) == 1:
            weight, bias = np.vstack([0 * weight, weight]), np.r_[0, bias]
        return {"centre": self.centre, "spread": self.spread, "weight": weight, "bias": bias}


def _logits(tensors: Tensors, vectors: np.ndarray) -> np.ndarray:
    scaled = (vectors.astype(np.float64) - tensors["centre"]) / tensors["spread"]
    return scaled @ tensors["weight"].T + tensors["bias"]


def _choose_strength(vectors: np.ndarray, training: Training) -> float:
    labels, weights = training.labels, balancing_weights(training.labels)
    fold = inner_folds(labels, training.patients, _INNER_FOLDS, training.seed)
    held = [fold == number for number in np.unique(fold)]
    held = [rows for rows in held if len(np.unique(labels[~rows])) == training.classes]
    paths = [_Path(vectors[~rows], labels[~rows]) for rows in held]
    losses: list[float] = []
    for strength in _STRENGTHS:
        loss = 0.0
        for rows, path in zip(held, paths, strict=True):
            log_chances = log_softmax(_logits(path.fit(strength), vectors[rows]), axis=1)
            loss -= log_chances[np.arange(rows.sum()), labels[rows]] @ weights[rows]
        losses.append(loss)
        if len(losses) - np.argmin(losses) > 2:
            break
    return _STRENGTHS[np.argmin(losses)]


class Logistic:
    def fit(self, training: Training) -> Tensors:
        from sklearn.exceptions import ConvergenceWarning

        vectors = training.bags.means()
        # The products are small, and a second BLAS thread only slows them.
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return _Path(vectors, training.labels).fit(_choose_strength(vectors, training))

    def predict(self, tensors: Tensors, bags: Bags, device: torch.device) -> Output:
        return Output(_logits(tensors, bags.means()))
