"""Training one network on one split, and applying it."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from coverslip.learn.adopt import AdoptAtan2
from coverslip.learn.model import Tensors, Training
from coverslip.learn.objectives import Objective
from coverslip.learn.packed import BagNetwork, Packed
from coverslip.learn.scaling import Scaling
from coverslip.learn.stopping import Stopping

Build = Callable[[int, int, int], BagNetwork]
"""(feature width, outputs, size) to a network."""

_APPLIED_TILES, _APPLIED_BAGS = 8_192, 64
_STOPPING_TILES = 2  # times the bag size
_AVERAGING = 0.95
_LEAST_STEPS = 6  # in an epoch: a small cohort is passed through several times
GLOBAL_SEED = threading.RLock()
"""Held while torch's own generator is seeded."""


@dataclass(frozen=True)
class Point:
    """One point of the grid."""

    rate: float
    size: int
    bag_size: int
    batch_size: int
    damp: int


class Packer:
    def __init__(self, tensors: Tensors, device: torch.device) -> None:
        self._scaling, self._device = Scaling(tensors, device), device
        self._buffer = np.empty(0)

    def __call__(self, bags: list[np.ndarray], noise: torch.Generator | None = None) -> Packed:
        """The result holds until the next call."""
        sizes, tiles = list(map(len, bags)), bags[0]
        if len(bags) > 1:
            kind = np.result_type(*bags)
            if len(self._buffer) < sum(sizes) or self._buffer.dtype != kind:
                self._buffer = np.empty((sum(sizes), tiles.shape[1]), kind)
            tiles = np.concatenate(bags, out=self._buffer[: sum(sizes)])
        return Packed(torch.from_numpy(tiles).to(self._device).float(), sizes, noise, self._scaling)

    def in_batches(self, bags: Iterable[np.ndarray]) -> Iterator[Packed]:
        batch: list[np.ndarray] = []
        for bag in bags:
            padded = (len(batch) + 1) * max(map(len, [bag, *batch]))
            if batch and (padded > _APPLIED_TILES or len(batch) == _APPLIED_BAGS):
                yield self(batch)
                batch = []
            batch.append(bag)
        yield self(batch)


def _batches(strata: np.ndarray, steps: int, rng: np.random.Generator) -> list[np.ndarray]:
    """An epoch. Each batch gets its share of every class, or of the events."""
    batches: list[np.ndarray] = []
    while len(batches) < _LEAST_STEPS:
        order = np.lexsort((rng.random(len(strata)), strata))
        batches += [order[step::steps] for step in rng.permutation(steps)]
    return batches


def train(
    build: Build,
    point: Point,
    training: Training,
    objective: Objective,
    scaling: Tensors,
    stopping: np.ndarray,
    seed: int,
) -> Tensors:
    """The weights of the best epoch, with its `epoch`, and the stopping rows' `loss`, `outputs`."""
    bags, settings, device = training.bags, training.settings, training.workshop.device
    learning, held = np.flatnonzero(~stopping), np.flatnonzero(stopping)
    rng, pack = np.random.default_rng(seed), Packer(scaling, device)
    with GLOBAL_SEED, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = build(len(scaling["centre"]), objective.outputs, point.size).to(device)
    noise, weights = torch.Generator(device).manual_seed(seed), list(network.parameters())
    # Averaging the weights over recent steps steadies them, and the stopping point.
    averaged = copy.deepcopy(network).eval()
    if settings.optimiser == "adamw":
        step = torch.optim.AdamW(weights, point.rate, weight_decay=settings.decay, fused=True).step
    else:
        step = AdoptAtan2(weights, point.rate, settings.decay).step  # type: ignore[assignment]
    steps, strata = max(round(len(learning) / point.batch_size), 1), training.truth.strata[learning]

    @torch.no_grad()
    def judge() -> tuple[float, Tensor]:
        for mean, now in zip(averaged.buffers(), network.buffers(), strict=True):
            mean.copy_(now)
        same = np.random.default_rng(seed)
        some = (bags.sample(row, _STOPPING_TILES * point.bag_size, same) for row in held.tolist())
        outputs = torch.cat([averaged(batch)[0] for batch in pack.in_batches(some)])
        return objective.loss(outputs, torch.tensor(held, device=device)).item(), outputs

    best: Tensors = {}
    stop, taken, means = Stopping(settings.patience), 0, list(averaged.parameters())
    for epoch in range(settings.epochs):
        for batch in _batches(strata, steps, rng):
            training.workshop.check()
            rows = learning[batch]
            packed = pack([bags.sample(row, point.bag_size, rng) for row in rows], noise)
            network.zero_grad()
            network.loss(packed, objective, torch.tensor(rows, device=device)).backward()
            step()
            taken += 1
            with torch.no_grad():
                torch._foreach_lerp_(means, weights, max(1 - _AVERAGING, 1 / taken))  # type: ignore[arg-type]
        loss, outputs = judge()
        if loss < stop.best or not best:
            state = {f"network.{name}": value for name, value in averaged.state_dict().items()}
            best = {
                name: t.cpu().numpy().copy() for name, t in (state | {"outputs": outputs}).items()
            }
            best["epoch"] = np.array([epoch + 1])
            best["loss"] = np.array([loss if np.isfinite(loss) else np.inf])
        if stop.is_due(loss):
            break
    return best
