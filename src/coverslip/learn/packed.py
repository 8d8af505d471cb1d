"""Bags packed end to end, so that a batch needs no padding, and what every network does to them."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from coverslip.learn.objectives import Objective
from coverslip.learn.scaling import Scaling

_VOTES_AT_ONCE = 8192


@dataclass
class Packed:
    tiles: Tensor
    """(all tiles, width)"""
    sizes: list[int]
    noise: torch.Generator | None = None
    """Set in training. Each fit has its own, so that fits can run side by side and repeat."""
    scaling: Scaling | None = None
    """Still to be applied to the tiles."""

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """A network's first layer."""
        return (self.scaling.linear if self.scaling else nn.functional.linear)(
            self.tiles, weight, bias
        )

    def scaled(self) -> Tensor:
        return self.scaling.apply(self.tiles) if self.scaling else self.tiles

    @cached_property
    def counts(self) -> Tensor:
        return torch.tensor(self.sizes, device=self.tiles.device)

    @cached_property
    def starts(self) -> Tensor:
        return self.counts.cumsum(0) - self.counts

    @cached_property
    def bag(self) -> Tensor:
        """Each tile's bag."""
        return torch.repeat_interleave(self.counts, output_size=len(self.tiles))

    @cached_property
    def place(self) -> Tensor:
        """Each tile's place in its bag."""
        return torch.arange(len(self.tiles), device=self.tiles.device) - self.starts[self.bag]

    @cached_property
    def padded_rows(self) -> Tensor:
        return self.bag * max(self.sizes) + self.place

    def holding(self, tiles: Tensor) -> "Packed":
        """The same bags with other values."""
        other = copy.copy(self)
        other.tiles = tiles
        return other

    def sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.sizes), *values.shape[1:]).index_add(0, self.bag, values)

    def padded(self, values: Tensor, fill: float) -> Tensor:
        """(all tiles, …) to (bags, most tiles, …)."""
        shape = len(self.sizes), max(self.sizes), *values.shape[1:]
        if min(self.sizes) < shape[1]:
            empty = values.new_full(shape, fill).flatten(0, 1)
            values = empty.index_copy_(0, self.padded_rows, values)
        return values.reshape(shape)

    def softmax(self, scores: Tensor) -> Tensor:
        """Over each bag's tiles, for each column."""
        shares = (scores - self.padded(scores.detach(), -torch.inf).amax(dim=1)[self.bag]).exp()
        return shares / self.sum(shares).index_select(0, self.bag)

    def argmax(self, scores: Tensor) -> Tensor:
        """(bags, columns): the row of each bag's highest score."""
        return self.padded(scores.detach(), -torch.inf).argmax(dim=1) + self.starts[:, None]

    def dropout(self, values: Tensor, share: float) -> Tensor:
        if self.noise is None:
            return values
        # One draw gives eight bytes, which is several times faster than a float for each value.
        draws = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device)
        noise = draws.random_(-(2**63), None, generator=self.noise).view(torch.uint8)
        cut = round(256 * share)
        kept = (noise[: values.numel()] >= cut).to(values.dtype).mul_(256 / (256 - cut))
        return values * kept.view(values.shape)


class BagNetwork(nn.Module):
    """Built from (feature width, outputs, size). Size 512 gives each model as published."""

    def forward(self, batch: Packed) -> tuple[Tensor, Tensor | None]:
        """(bags, outputs), and each tile's share of its bag's attention, if there is any."""
        raise NotImplementedError

    def votes(self, batch: Packed) -> Tensor:
        """(all tiles, outputs): what a bag would get if all of its attention went to that tile."""
        parts = batch.tiles.split(_VOTES_AT_ONCE)
        return torch.cat(
            [self(Packed(own, [1] * len(own), None, batch.scaling))[0] for own in parts]
        )

    def loss(self, batch: Packed, objective: Objective, rows: Tensor) -> Tensor:
        return objective.loss(self(batch)[0], rows)


class BagByBag(BagNetwork):
    """A user's module, which maps one bag to its outputs and perhaps its tiles' weights."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, batch: Packed) -> tuple[Tensor, Tensor | None]:
        results = [self.module(bag) for bag in batch.scaled().split(batch.sizes)]
        if isinstance(results[0], Tensor):
            return torch.stack([outputs.flatten() for outputs in results]), None
        weights = torch.cat([own.flatten() / own.sum() for _, own in results])
        return torch.stack([outputs.flatten() for outputs, _ in results]), weights
