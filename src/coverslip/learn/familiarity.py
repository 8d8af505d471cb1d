"""Whether a new sample is unlike those that a model learned from."""

import numpy as np

from coverslip.learn.bags import Bags
from coverslip.learn.model import Tensors, standardiser
from coverslip.learn.splits import deal_folds

PREFIX = "familiar."
_DIRECTIONS, _MOST_ROWS, _FOLDS, _USUAL = 16, 2000, 5, 0.99


def _describe(vectors: np.ndarray) -> Tensors:
    """Probabilistic PCA: a few main directions, and one variance for all the rest."""
    from sklearn.utils.extmath import randomized_svd

    centre, spread = standardiser(vectors)
    scaled = (vectors - centre) / spread
    kept = max(min(_DIRECTIONS, len(scaled) // 4, scaled.shape[1] - 1), 1)
    _, sizes, axes = randomized_svd(scaled, kept, n_iter=2, random_state=0)
    rest = max(np.mean((scaled - scaled @ axes.T @ axes) ** 2), 1e-3)
    variances = np.r_[np.maximum(sizes**2 / len(scaled), rest), rest]
    return {"centre": centre, "spread": spread, "axes": axes, "variances": variances}


def _distances(shape: Tensors, vectors: np.ndarray) -> np.ndarray:
    scaled = (vectors - shape["centre"]) / shape["spread"]
    along = scaled @ shape["axes"].T
    rest = ((scaled - along @ shape["axes"]) ** 2).sum(axis=1)
    return np.sqrt(np.c_[along**2, rest] @ (1 / shape["variances"]))


def learn_familiarity(bags: Bags, patients: np.ndarray, seed: int) -> Tensors:
    """The limit is what 99% of the training samples stay within when their patient is left out."""
    rows = np.random.default_rng(seed).permutation(len(bags)) < _MOST_ROWS
    vectors = bags.where(rows).means()
    fold = deal_folds(np.zeros(len(vectors), int), patients[rows], _FOLDS, seed)
    unseen = [_distances(_describe(vectors[fold != f]), vectors[fold == f]) for f in set(fold)]
    limit = np.array([max(np.quantile(np.concatenate(unseen), _USUAL), 1e-6)])
    return {PREFIX + name: value for name, value in (_describe(vectors) | {"limit": limit}).items()}


def novelty(tensors: Tensors, vectors: np.ndarray) -> np.ndarray:
    """Over 1 is past the limit. NaN for a model that was stored without one."""
    shape = {k.removeprefix(PREFIX): v for k, v in tensors.items() if k.startswith(PREFIX)}
    return _distances(shape, vectors) / shape["limit"] if shape else np.full(len(vectors), np.nan)
