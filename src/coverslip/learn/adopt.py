"""ADOPT (Taniguchi and colleagues, 2024), with atan2 in place of the division and its epsilon."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _SCALE = 0.9, 0.99, 1.27


class AdoptAtan2:
    """`decay` means what it does in AdamW: each step shrinks the weights by `rate` times it."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float) -> None:
        self.parameters, self.rate, self.decay = list(parameters), rate, decay
        self._moments: dict[Tensor, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def step(self) -> None:
        for weights in self.parameters:
            if (gradient := weights.grad) is None:
                continue
            weights.mul_(1 - self.rate * self.decay)
            if weights not in self._moments:
                self._moments[weights] = torch.zeros_like(weights), gradient.square()
                continue
            mean, square = self._moments[weights]
            mean.lerp_(gradient.atan2(square.sqrt()), 1 - _MOMENTUM)
            weights.add_(mean, alpha=-self.rate * _SCALE)
            square.lerp_(gradient.square(), 1 - _SQUARES)
