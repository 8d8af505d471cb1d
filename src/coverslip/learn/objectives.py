"""What a network's outputs mean, and their loss. Any network can take any of these."""

import copy

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor
from torch.nn import functional as F

from coverslip.learn.imbalance import WEIGHTS, sample_weights
from coverslip.learn.model import Tensors
from coverslip.stats.truth import Truth

_BINS = 4
_SMOOTHING = 0.2  # of the labels, which delays overfitting
_FOCUS = 2
_SHARPNESS = np.geomspace(0.25, 4, 33)


class Objective:
    """Made from the training samples alone. `rows` index those."""

    outputs: int
    groups: Tensor
    """For CLAM's instance loss: each sample's class, or its half; -1 where censoring hides it."""
    one_output_a_group = False

    def __init__(self, truth: Truth, device: torch.device, remedy: str = WEIGHTS) -> None:
        self.values = torch.tensor(truth.values, device=device)
        self.events = torch.tensor(truth.events, device=device)
        self.tensors: Tensors = {}
        self.remedy = remedy
        if truth.classes:
            self.groups = self.values
            self.weights = torch.tensor(sample_weights(truth.values, remedy)).float().to(device)
        else:
            above = self.values > float(np.median(truth.values[truth.events]))
            self.groups = torch.where(above | self.events, above.long(), -1)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def unweighted(self) -> "Objective":
        other = copy.copy(self)
        other.weights = torch.ones_like(self.weights)
        return other

    def sharpness(self, unseen: np.ndarray) -> float:
        """The factor that calibrates the scores, from those of inner models on their held rows."""
        return 1.0

    @staticmethod
    def scores(outputs: Tensor, tensors: Tensors) -> Tensor:
        """(samples, classes) logits, or (samples, 1): a number or a risk."""
        return outputs


class CrossEntropy(Objective):
    one_output_a_group = True

    def __init__(self, truth: Truth, device: torch.device, remedy: str = WEIGHTS) -> None:
        super().__init__(truth, device, remedy)
        self.outputs = truth.classes

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        logits, labels = self.scores(outputs, {}), self.values[rows]
        if self.remedy == "focal":
            losses = F.cross_entropy(logits, labels, reduction="none")
            losses = losses * torch.expm1(-losses) ** _FOCUS
        else:
            losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=_SMOOTHING)
        return (losses * self.weights[rows]).mean()

    def sharpness(self, unseen: np.ndarray) -> float:
        rows = np.flatnonzero(np.isfinite(unseen[:, 0]))
        labels = self.values.cpu().numpy()[rows]
        chances = log_softmax(_SHARPNESS[:, None, None] * unseen[rows], axis=2)
        fit = chances[:, np.arange(len(rows)), labels] @ sample_weights(labels, self.remedy)
        # The prior lets few rows move it little.
        return float(_SHARPNESS[np.argmax(fit - np.log(_SHARPNESS) ** 2)])


def _log_chances(logits: Tensor) -> tuple[Tensor, Tensor]:
    """From each step's hazard: of stopping at that step, and of passing it."""
    passed = F.logsigmoid(-logits).cumsum(dim=1)
    return passed + logits, passed


class Ordinal(CrossEntropy):
    """Continuation ratios: each output is the chance of stopping at a grade, once it is reached."""

    one_output_a_group = False

    def __init__(self, truth: Truth, device: torch.device, remedy: str = WEIGHTS) -> None:
        super().__init__(truth, device, remedy)
        self.outputs = truth.classes - 1
        self.groups = (2 * self.values >= truth.classes).long()

    @staticmethod
    def scores(outputs: Tensor, tensors: Tensors) -> Tensor:
        stopped, passed = _log_chances(outputs)
        return torch.cat([stopped, passed[:, -1:]], dim=1)


class SquaredError(Objective):
    outputs = 1

    def __init__(self, truth: Truth, device: torch.device, remedy: str = WEIGHTS) -> None:
        super().__init__(truth, device, remedy)
        mean, spread = truth.values.mean(), truth.values.std() or 1.0
        self.tensors = {"scale": np.array([mean, spread])}
        self.scaled = ((self.values - mean) / spread).float()

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return F.mse_loss(outputs[:, 0], self.scaled[rows]) / 2

    @staticmethod
    def scores(outputs: Tensor, tensors: Tensors) -> Tensor:
        return outputs.double() * tensors["scale"][1] + tensors["scale"][0]


class DiscreteHazards(Objective):
    """One hazard for each quarter of the event times. The censored survive their whole bin."""

    def __init__(self, truth: Truth, device: torch.device, remedy: str = WEIGHTS) -> None:
        super().__init__(truth, device, remedy)
        edges = np.unique(np.quantile(truth.values[truth.events], np.arange(1, _BINS) / _BINS))
        self.outputs, self.tensors = len(edges) + 1, {"edges": edges}
        self.bins = torch.tensor(np.searchsorted(edges, truth.values, "right"), device=device)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        chances = torch.where(self.events[rows, None], *_log_chances(outputs))
        return -chances.gather(1, self.bins[rows, None]).mean()

    @staticmethod
    def scores(outputs: Tensor, tensors: Tensors) -> Tensor:
        return -_log_chances(outputs.double())[1].exp().sum(dim=1, keepdim=True)


class CoxLoss(Objective):
    """Efron's partial likelihood among the rows, for each event."""

    outputs = 1

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        time, event, risk = self.values[rows], self.events[rows], outputs[:, 0]
        tied = (time[:, None] == time) & event
        removed = tied.tril(-1).sum(dim=1) / tied.sum(dim=1).clamp(min=1)
        at_risk = (time[:, None] <= time) * (1 - removed[:, None] * tied)
        return (((risk + at_risk.log()).logsumexp(dim=1) - risk) * event).sum() / event.sum().clamp(
            min=1
        )


OBJECTIVES: dict[str, type[Objective]] = {
    "cross-entropy": CrossEntropy,
    "ordinal": Ordinal,
    "squared": SquaredError,
    "nll": DiscreteHazards,
    "cox": CoxLoss,
}
