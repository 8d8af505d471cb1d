"""UMAP (McInnes, Healy and Melville, 2018) for a few thousand points, with nothing to compile."""

import numpy as np
from scipy import sparse

_NEIGHBOURS, _EPOCHS, _NEGATIVES = 15, 300, 5
_A, _B = 1.577, 0.895  # the curve for a least distance of 0.1


def _graph(vectors: np.ndarray) -> sparse.coo_array:
    """Each point's fuzzy neighbourhood, joined with the others'."""
    from sklearn.neighbors import NearestNeighbors

    size, k = len(vectors), min(_NEIGHBOURS, len(vectors)) - 1
    distances, near = NearestNeighbors(n_neighbors=k).fit(vectors).kneighbors()
    excess = (distances - distances[:, :1]) / (distances.mean() or 1)
    scale = np.zeros((size, 1))  # as a logarithm, by bisection
    for step in 4 / 2.0 ** np.arange(16):
        strengths = np.exp(-excess / np.exp(scale))
        scale += step * np.sign(np.log2(k + 1) - strengths.sum(axis=1, keepdims=True))
    edges = np.repeat(np.arange(size), k), near.ravel()
    graph = sparse.csr_array((strengths.ravel(), edges), (size, size))
    return (graph + graph.T - graph * graph.T).tocoo()


def umap(vectors: np.ndarray, seed: int) -> np.ndarray:
    """(points, 2), from three or more points."""
    from sklearn.utils.extmath import randomized_svd

    graph, rng = _graph(vectors), np.random.default_rng(seed)
    left, sizes, _ = randomized_svd(vectors - vectors.mean(axis=0), 2, random_state=0)
    start = np.pad(left * sizes, [(0, 0), (0, 2 - len(sizes))]).T
    place = 10 * start / (np.abs(start).max() or 1) + rng.normal(0, 1e-2, start.shape)

    def move(heads: np.ndarray, gaps: np.ndarray, force: np.ndarray, rate: float) -> None:
        for axis, gap in zip(place, gaps, strict=True):
            axis += rate * np.bincount(heads, np.clip(force * gap, -4, 4), len(axis))

    for rate in np.linspace(0.5, 0, _EPOCHS, endpoint=False):
        drawn = rng.random(graph.nnz) < graph.data
        heads, tails = graph.row[drawn], graph.col[drawn]
        gaps = place.take(heads, axis=1) - place.take(tails, axis=1)
        squared = (gaps**2).sum(axis=0) + 1e-9
        near = _A * squared**_B
        move(heads, gaps, -4 * _B * near / (squared * (1 + near)), rate)  # both ends pull
        heads = heads.repeat(_NEGATIVES)
        others = rng.integers(len(vectors), size=len(heads))
        gaps = place.take(heads, axis=1) - place.take(others, axis=1)
        squared = (gaps**2).sum(axis=0)
        move(heads, gaps, 2 * _B / ((1e-3 + squared) * (1 + _A * squared**_B)), rate)
    return place.T
