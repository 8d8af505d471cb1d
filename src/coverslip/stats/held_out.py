"""Predictions for samples that the model had not seen, and their metrics under any weighting."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverslip.stats import metrics as m
from coverslip.stats.survival import Follow, concordant_pairs
from coverslip.stats.truth import MAIN_METRIC, Truth

Metrics = dict[str, np.ndarray]

# Folds share their training patients, so resampling their predictions understates the spread.
CROSS_VALIDATION_WIDENING = float(np.sqrt(2))


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    truth: Truth
    scores: np.ndarray
    """(samples, classes) probabilities, or each sample's number or risk."""
    patients: np.ndarray
    folds: np.ndarray
    """One value for each model that predicted: the same for all of a test set."""
    predicted: np.ndarray | None = None
    """The class that was called."""
    positive: int | None = None
    follow: Follow | None = None
    by_size: bool = False
    """Whether a fold counts by its size, as when each is a site."""

    @property
    def main(self) -> str:
        return MAIN_METRIC[self.truth.kind]

    @cached_property
    def widening(self) -> float:
        return CROSS_VALIDATION_WIDENING if len(np.unique(self.folds)) > 1 else 1.0

    @property
    def scored(self) -> list[int]:
        return list(range(self.truth.classes)) if self.positive is None else [self.positive]

    def __getitem__(self, rows: np.ndarray) -> "HeldOut":
        own = {
            name: getattr(self, name)
            for name in ("truth", "scores", "patients", "folds", "predicted")
        }
        return replace(self, **{name: v[rows] for name, v in own.items() if v is not None})

    def _cells(self, groups: np.ndarray) -> np.ndarray:
        group = np.unique(groups, return_inverse=True)[1]
        return np.unique(np.c_[self.folds, group], axis=0, return_inverse=True)[1].ravel()

    def rankable(self, groups: np.ndarray | None = None) -> np.ndarray:
        """The rows whose fold, and group, holds two outcomes and an event."""
        cells = self._cells(self.folds if groups is None else groups)
        outcomes = np.unique(np.c_[cells, self.truth.values], axis=0)[:, 0].astype(int)
        return ((np.bincount(outcomes) > 1) & (np.bincount(cells, self.truth.events) > 0))[cells]

    def _ranking(self, weights: np.ndarray) -> Metrics:
        values, scores = self.truth.values, self.scores
        if self.follow:
            return self.follow.metrics(values, self.truth.events, scores, weights)
        if not self.truth.classes:
            return {"pearson": m.pearson(values, scores, weights)}
        each = [m.ranking_metrics(values == c, scores[:, c], weights) for c in self.scored]
        return {name: m.mean_of_defined([own[name] for own in each]) for name in each[0]}

    def metrics(self, weights: np.ndarray) -> Metrics:
        # Scores of different folds share no scale, so they are ranked within folds only.
        folds = self.folds == np.unique(self.folds)[:, None]
        by_fold = [self[rows]._ranking(weights.compress(rows, axis=1)) for rows in folds]
        sizes = folds.sum(axis=1)[:, None] if self.by_size else 1
        found = {n: m.mean_of_defined([fold[n] for fold in by_fold], sizes) for n in by_fold[0]}
        values, classes = self.truth.values, self.truth.classes
        if self.predicted is not None:
            found |= m.decision_metrics(values, self.predicted, self.scores, self.scored, weights)
            if self.truth.kind == "grades":
                found |= m.grade_metrics(values, self.predicted, classes, weights)
        elif self.truth.kind == "number":
            found |= m.error_metrics(values, self.scores, weights)
        return found

    def recalls(self, weights: np.ndarray) -> np.ndarray:
        """(classes, weightings). Empty without classes."""
        if self.predicted is None:
            return np.empty((0, len(weights)))
        return m.recalls(self.truth.values, self.predicted, self.truth.classes, weights)

    def _pairs(self, weights: np.ndarray) -> np.ndarray:
        """(classes or 1, 2, weightings): the pairs in the right order, and all pairs."""
        values, scores = self.truth.values, self.scores
        if not self.truth.classes:
            time = values if self.follow else -values
            return concordant_pairs(time, self.truth.events, scores, weights)[None]
        sums = []
        for c in self.scored:
            pairs = (weights @ (values == c)) * (weights @ (values != c))
            share = m.ranking_metrics(values == c, scores[:, c], weights)["auroc"]
            sums.append([np.nan_to_num(share) * pairs, pairs])
        return np.array(sums)

    def concordance_within(self, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Over all pairs that share a fold and a group. For classes, that is an AUROC."""
        cells = self._cells(groups)
        every = (cells == cell for cell in range(cells.max() + 1))
        sums = np.sum([self[rows]._pairs(weights[:, rows]) for rows in every], axis=0)
        with np.errstate(invalid="ignore"):
            return m.mean_of_defined(sums[:, 0] / sums[:, 1])
