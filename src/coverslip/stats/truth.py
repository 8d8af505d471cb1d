"""What a model is to predict, for every kind of task."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Kind = Literal["classes", "grades", "number", "survival"]
MAIN_METRIC = {"classes": "auroc", "grades": "auroc", "number": "pearson", "survival": "c_index"}
CHANCE = {"auroc": 0.5, "c_index": 0.5, "pearson": 0.0}


@dataclass(frozen=True)
class Truth:
    kind: Kind
    values: np.ndarray
    """Each sample's class number, number or time."""
    events: np.ndarray
    """False where a time is censored. All true for the other kinds."""
    classes: int = 0
    """0 for a number or survival."""

    @classmethod
    def of_classes(cls, labels: np.ndarray, classes: int, ordered: bool = False) -> "Truth":
        return cls("grades" if ordered else "classes", labels, np.ones(len(labels), bool), classes)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Truth":
        return replace(self, values=self.values[rows], events=self.events[rows])

    @property
    def strata(self) -> np.ndarray:
        """What folds and batches spread evenly: classes, events, or quarters of the numbers."""
        if self.classes:
            return self.values
        if self.kind == "survival":
            return self.events.astype(int) * ((~self.events).sum() >= 5)
        cuts = np.quantile(self.values, [0.25, 0.5, 0.75] if len(self) >= 40 else [0.5])
        return np.searchsorted(cuts, self.values)
