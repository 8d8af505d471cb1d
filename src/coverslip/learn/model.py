"""What the validation loop asks of a model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from coverslip.learn.bags import Bags

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Training:
    """All that a model may see: no test patient is in it."""

    bags: Bags
    labels: np.ndarray
    patients: np.ndarray
    classes: int
    seed: int
    device: torch.device
    stopping: np.ndarray | None = None
    """Rows to hold back for early stopping, where the user chose them."""


@dataclass(frozen=True)
class Output:
    logits: np.ndarray
    """(bags, classes), as if all classes were equally common."""
    attention: list[np.ndarray] | None = None
    """For each bag, each tile's share of the attention, times the number of tiles."""


class Model(Protocol):
    """A fitted model is nothing but its tensors, so saving and loading are the same for all."""

    def fit(self, training: Training) -> Tensors: ...

    def predict(self, tensors: Tensors, bags: Bags, device: torch.device) -> Output: ...


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Weights with a mean of 1 that give each class the same total."""
    sizes = np.bincount(labels)
    return len(labels) / np.count_nonzero(sizes) / sizes[labels]


def standardiser(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and spread."""
    spread = vectors.std(axis=0, dtype=np.float64)
    centre = vectors.mean(axis=0, dtype=np.float64)
    # A column that hardly varies in training must not blow up when it does vary later.
    floor = 0.05 * np.median(spread[spread > 0]) if spread.any() else 1.0
    return centre.astype(np.float32), np.maximum(spread, floor).astype(np.float32)
