"""What the validation loop asks of a model."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from coverslip.learn.bags import Bags
from coverslip.learn.imbalance import WEIGHTS
from coverslip.settings.study import TrainingSettings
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
    remedy: str = WEIGHTS
    """For classes of unequal size."""
    needs_unseen: bool = False
    """Whether `Fitted.unseen` is worth extra work."""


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
    """(bags, classes) logits, as training weighed the classes, or (bags, 1): a number or a risk."""
    attention: list[np.ndarray] | None = None
    """For each bag, each tile's share of the attention, times the number of tiles."""
    votes: list[np.ndarray] | None = None
    """For each bag, (tiles, scores): each tile's own scores, times that attention."""


class Model(Protocol):
    """A fitted model is nothing but its tensors, so saving and loading are the same for all."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of task that it serves."""

    @property
    def variants(self) -> tuple[str, ...]:
        """What may follow a plus sign in its name."""

    @property
    def takes_means(self) -> bool:
        """Whether it sees only the mean of each bag."""

    def fit(self, training: Training) -> Fitted: ...

    def predict(self, tensors: Tensors, loss: str, bags: Bags, device: torch.device) -> Output: ...


def in_parts(vectors: np.ndarray) -> list[np.ndarray]:
    """Views of a few rows each, so that a copy in float64 stays small."""
    return np.array_split(vectors, vectors.size // 2**17 + 1)


def standardiser(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and spread."""
    centre = vectors.mean(axis=0, dtype=np.float64)
    squares = sum(np.einsum("ij,ij->j", gap := own - centre, gap) for own in in_parts(vectors))
    spread = np.sqrt(squares / len(vectors))
    # A column that hardly varies in training must not blow up when it does vary later.
    floor = 0.05 * np.median(spread[spread > 0]) if spread.any() else 1.0
    return centre.astype(np.float32), np.maximum(spread, floor).astype(np.float32)
