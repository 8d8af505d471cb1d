"""Training a nuclei network within a budget, and tuning its thresholds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from coverslip.cells.crops import OUTSIDE, Crops
from coverslip.cells.datasets import Labelled
from coverslip.cells.images import segment
from coverslip.cells.instances import Rules
from coverslip.cells.metrics import Segmented, Tally
from coverslip.cells.network import OFFSETS, NucleiNetwork
from coverslip.runtime.budget import Budget, History, optimise
from coverslip.threads import ordered_map

_LEAST_GAIN = 0.004
_GRID = np.arange(1, 10) / 10


def _loss(outputs: tuple[Tensor, ...], offsets: Tensor, parts: Tensor, classes: Tensor) -> Tensor:
    instances, logits = (own.float() for own in outputs)
    weights = instances.new_tensor([1, 1, 2])
    shapes = F.cross_entropy(instances[:, OFFSETS:], parts, weights, ignore_index=OUTSIDE)
    shapes = shapes + 0.3 * F.smooth_l1_loss(instances[:, :OFFSETS], offsets)
    surprise = F.cross_entropy(logits, classes, ignore_index=OUTSIDE, reduction="none")
    return shapes + (surprise * torch.expm1(-surprise) ** 2).mean()  # the focal loss


def _batches(crops: Crops, size: int, seed: int, workers: int) -> Iterator[list[Tensor]]:
    def draw(step: int) -> list[Tensor]:
        rng = np.random.default_rng([seed, step])
        parts = zip(*(crops.draw(rng) for _ in range(size)), strict=True)
        images, offsets, *masks = (torch.from_numpy(np.stack(own)) for own in parts)
        return [images.permute(0, 3, 1, 2), offsets, *(own.long() for own in masks)]

    # On a CPU, a thread of its own would only take the network's cores.
    return ordered_map(draw, count(), workers) if workers else map(draw, count())


def fit(
    network: NucleiNetwork,
    crops: Crops,
    budget: Budget,
    rate: float,
    batch_size: int,
    seed: int,
    workers: int,
) -> History:
    device = next(network.parameters()).device
    network.to(memory_format=torch.channels_last).train()
    batches = _batches(crops, batch_size, seed, workers * (device.type != "cpu"))

    def loss() -> Tensor:
        images, *truth = (own.to(device) for own in next(batches))
        return _loss(network(images), *truth)

    history = optimise(list(network.parameters()), loss, rate, budget, decay=0.01)
    network.eval()
    return history


def tune(rules: Rules, images: list[Labelled], maps: list[np.ndarray]) -> Rules:
    """Each threshold for all classes together, and then for each where that clearly gains."""
    truths, kinds = [Segmented.of_masks(*image.read()[1:]) for image in images], len(rules.marker)

    def worth(tried: Rules) -> float:
        tally = Tally(kinds)
        for image, own, true in zip(images, maps, truths, strict=True):
            found = segment(own, tried, true.labels.shape)
            tally.add_centres(true, found, image.mpp)
        return tally.detection["detection_f1"] + np.nan_to_num(tally.by_class["f1"].mean()) / 2

    best = worth(rules)
    for chosen in (slice(None), *range(kinds * (kinds > 1))):
        for name in ("foreground", "marker"):
            trials = np.tile(getattr(rules, name), (len(_GRID), 1))
            trials.T[chosen] = _GRID
            candidates = [replace(rules, **{name: own.tolist()}) for own in trials]
            values = list(map(worth, candidates))
            if max(values) > best + _LEAST_GAIN * isinstance(chosen, int):
                best, rules = max(values), candidates[np.argmax(values)]
    return rules
