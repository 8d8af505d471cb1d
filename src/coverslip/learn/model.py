"""What the validation loop asks of a model."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from coverslip.learn.bags import Bags
from coverslip.settings import TrainingSettings
from coverslip.stats.truth import Truth

if TYPE_CHECKING:
    from coverslip.learn.workshop import Workshop

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Training:
    """All that a model may see: no test patient is in it."""

    bags: Bags
    truth: Truth
    patients: np.ndarray
    seed: int
    settings: TrainingSettings
    workshop: "Workshop"
    stopping: np.ndarray | None = None
    """Rows to hold back for early stopping, where the user chose them."""


@dataclass(frozen=True)
class Fitted:
    tensors: Tensors
    unseen: np.ndarray
    """The training rows' scores from inner models that did not learn from them; else NaN."""
    trials: list[dict[str, Any]] = field(default_factory=list)
    """Each setting that was tried, with its `inner_loss` and whether it was `chosen`."""
    loss: str | None = None


@dataclass(frozen=True)
class Output:
    scores: np.ndarray
    """(bags, classes) logits, as if all were equally common, or (bags, 1): a number or a risk."""
    attention: list[np.ndarray] | None = None
    """For each bag, each tile's share of the attention, times the number of tiles."""


class Model(Protocol):
    """A fitted model is nothing but its tensors, so saving and loading are the same for all."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of task that it serves."""

    def fit(self, training: Training) -> Fitted: ...

    def predict(self, tensors: Tensors, loss: str, bags: Bags, device: torch.device) -> Output: ...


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
