"""Found nuclei against true ones: detection, classes and panoptic quality."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

MATCH_UM = 3.0


@dataclass(frozen=True)
class Segmented:
    labels: np.ndarray
    """0, or one more than a nucleus's place in the lists."""
    classes: np.ndarray
    xy: np.ndarray

    @classmethod
    def of_masks(cls, instances: np.ndarray, classes: np.ndarray) -> "Segmented":
        """`classes` counts from 1. A nucleus takes that of most of its pixels."""
        labels = np.unique(np.r_[0, instances.ravel()], return_inverse=True)[1][1:]
        size, kinds = labels.max() + 1, max(int(classes.max()), 1) + 1
        votes = np.bincount(labels * kinds + classes.ravel(), minlength=size * kinds)
        sums = [np.bincount(labels, axis.ravel()) for axis in np.indices(instances.shape)[::-1]]
        xy = np.stack(sums, axis=1)[1:] / np.bincount(labels)[1:, None] + 0.5
        called = votes.reshape(size, kinds)[1:, 1:].argmax(axis=1)
        return cls(labels.reshape(instances.shape).astype(np.int32), called, xy)


def pair_centres(true: np.ndarray, found: np.ndarray, within: float) -> tuple[np.ndarray, ...]:
    """As many pairs as there can be, and of those pairings the nearest."""
    near = KDTree(true).sparse_distance_matrix(KDTree(found), within, output_type="ndarray")
    spare = np.arange(len(true))  # each true nucleus may stay alone, at a cost above any pairing's
    places = np.r_[near["i"], spare], np.r_[near["j"], len(found) + spare]
    costs = np.r_[1 + near["v"] / within, np.full(len(true), 1e6)]
    graph = sparse.csr_array((costs, places), (len(true), len(found) + len(true)))
    rows, columns = min_weight_full_bipartite_matching(graph)
    return rows[columns < len(found)], columns[columns < len(found)]


def _overlapping(true: Segmented, found: Segmented) -> tuple[np.ndarray, ...]:
    """The pairs that share over half of their union, which makes each unique, and that share."""
    both = (true.labels > 0) & (found.labels > 0)
    size = len(found.classes) + 1
    pairs, shared = np.unique(
        true.labels[both].astype(np.int64) * size + found.labels[both], return_counts=True
    )
    one, other = np.divmod(pairs, size)
    areas = np.bincount(true.labels.ravel())[one] + np.bincount(found.labels.ravel())[other]
    share = shared / (areas - shared)
    return one[share > 0.5] - 1, other[share > 0.5] - 1, share[share > 0.5]


class Tally:
    """Counts pooled over images."""

    def __init__(self, classes: int) -> None:
        self.confusion = np.zeros((classes + 1, classes + 1))
        """True class by found class. The last of each is no nucleus."""
        self._quality = np.zeros((2, classes + 1))
        """By class: the summed overlap of the pairs, and half of all nuclei."""
        self._by_image: list[float] = []

    def add_centres(self, true: Segmented, found: Segmented, mpp: float) -> None:
        rows, columns = pair_centres(true.xy, found.xy, MATCH_UM / mpp)
        np.add.at(self.confusion, (true.classes[rows], found.classes[columns]), 1)
        np.add.at(self.confusion[:, -1], np.delete(true.classes, rows), 1)
        np.add.at(self.confusion[-1], np.delete(found.classes, columns), 1)

    def add_shapes(self, true: Segmented, found: Segmented) -> None:
        rows, columns, shares = _overlapping(true, found)
        everyone, size = np.r_[true.classes, found.classes], len(self.confusion)
        alike = shares * (true.classes[rows] == found.classes[columns])
        self._quality[0] += np.bincount(true.classes[rows], alike, size)
        self._quality[1] += np.bincount(everyone, minlength=size) / 2
        if len(true.classes):
            self._by_image.append(shares.sum() / (len(everyone) / 2))

    @property
    def detection(self) -> dict[str, float]:
        hits = self.confusion[:-1, :-1].sum()
        true, found = self.confusion[:-1].sum(), self.confusion[:, :-1].sum()
        shares = {
            "f1": (2 * hits, true + found),
            "precision": (hits, found),
            "recall": (hits, true),
        }
        return {f"detection_{name}": top / max(all_, 1) for name, (top, all_) in shares.items()}

    @property
    def by_class(self) -> pd.DataFrame:
        """NaN for a class with no true nucleus."""
        counts, paired = self.confusion, self.confusion[:-1, :-1]
        hits, true, found = paired.diagonal(), counts[:-1].sum(axis=1), counts[:, :-1].sum(axis=0)
        neither = paired.sum() - paired.sum(axis=0) - paired.sum(axis=1) + hits
        with np.errstate(invalid="ignore", divide="ignore"):
            table = {
                "f1": 2 * hits / (true + found),
                "balanced_accuracy": (hits / true + neither / (neither + found - hits)) / 2,
                "pq": self._quality[0, :-1] / self._quality[1, :-1],
            }
        return pd.DataFrame(table).where(pd.Series(true > 0), axis=0).assign(nuclei=true)

    def table(self, names: list[str] | None) -> pd.DataFrame:
        """class, metric, value. Without `names`, classes are not judged."""
        overall = self.detection | {"pq": np.mean(self._by_image or np.nan)}
        overall["nuclei"], rows = self.confusion[:-1].sum(), []
        if names:
            each = self.by_class.set_axis(names)
            means = each[["f1", "balanced_accuracy", "pq"]].mean()
            overall |= means.rename({"pq": "mpq_plus"}).to_dict()
            rows = [(name, *pair) for name, own in each.iterrows() for pair in own.items()]
        rows = [("all", *pair) for pair in overall.items()] + rows
        return pd.DataFrame(rows, columns=["class", "metric", "value"])
