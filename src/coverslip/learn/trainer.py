"""Training one network on one split."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim.adamw import adamw

from coverslip.learn.adopt import AdoptAtan2
from coverslip.learn.imbalance import resample
from coverslip.learn.model import Tensors, Training
from coverslip.learn.objectives import Objective
from coverslip.learn.packed import BagNetwork
from coverslip.learn.packers import Packer
from coverslip.learn.scaling import Scaling
from coverslip.learn.stopping import Stopping

Build = Callable[[int, int, int], BagNetwork]
"""(feature width, outputs, size) to a network."""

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


def _adamw(weights: list[Parameter], rate: float, decay: float) -> Callable[[], object]:
    """Its step. torch's own class takes a second to load, which is longer than most fits."""
    states = [(w, torch.zeros_like(w), torch.zeros_like(w), w.new_zeros(())) for w in weights]
    options: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "fused": True}
    options |= {"lr": rate, "weight_decay": decay, "amsgrad": False, "maximize": False}

    @torch.no_grad()
    def step() -> None:
        used = (state for state in states if state[0].grad is not None)
        own, means, squares, steps = map(list, zip(*used, strict=True))
        adamw(own, [weight.grad for weight in own], means, squares, [], steps, **options)

    return step


def _batches(strata: np.ndarray, steps: int, rng: np.random.Generator) -> list[np.ndarray]:
    """An epoch. Each batch gets its share of every class, or of the events."""
    batches: list[np.ndarray] = []
    while len(batches) < _LEAST_STEPS:
        order = np.lexsort((rng.random(len(strata)), strata))
        batches += [order[step::steps] for step in rng.permutation(steps)]
    return batches


def train(
    build: Build,
    packer: type[Packer],
    point: Point,
    training: Training,
    objective: Objective,
    scaling: Tensors,
    stopping: np.ndarray,
    seed: int,
    device: torch.device,
) -> Tensors:
    """The weights of the best epoch, with its `epoch`, and the stopping rows' `loss`, `outputs`."""
    bags, settings = training.bags, training.settings
    learning, held = np.flatnonzero(~stopping), np.flatnonzero(stopping)
    rng, resampled = np.random.default_rng(seed), training.remedy == "resample"
    pack, taught = packer(bags, Scaling(scaling, device), rng), objective
    if resampled:
        taught = objective.unweighted()
    with GLOBAL_SEED, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = build(len(scaling["centre"]), objective.outputs, point.size).to(device)
    noise, weights = torch.Generator(device).manual_seed(seed), list(network.parameters())
    # Averaging the weights over recent steps steadies them, and the stopping point.
    averaged = copy.deepcopy(network).eval()
    if settings.optimiser == "adamw":
        step = _adamw(weights, point.rate, settings.decay)
    else:
        step = AdoptAtan2(weights, point.rate, settings.decay).step
    steps, strata = max(round(len(learning) / point.batch_size), 1), training.truth.strata[learning]

    @torch.no_grad()
    def judge() -> tuple[float, Tensor]:
        for mean, now in zip(averaged.buffers(), network.buffers(), strict=True):
            mean.copy_(now)
        batches = pack.in_batches(held, _STOPPING_TILES * point.bag_size, seed)
        outputs = torch.cat([averaged(batch)[0] for batch in batches])
        return objective.loss(outputs, torch.tensor(held, device=device)).item(), outputs

    best: Tensors = {}
    stop, taken, means = Stopping(settings.patience), 0, list(averaged.parameters())
    for epoch in range(settings.epochs):
        drawn = resample(strata, rng) if resampled else slice(None)
        for batch in _batches(strata[drawn], steps, rng):
            training.workshop.check()
            rows = learning[drawn][batch]
            packed = pack.batch(rows, point.bag_size)
            packed.noise = noise
            network.zero_grad()
            network.loss(packed, taught, torch.tensor(rows, device=device)).backward()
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
