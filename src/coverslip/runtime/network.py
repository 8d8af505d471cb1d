"""What the runtime is told of a network, and the test that every faster form of it must pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor, nn

MIN_COSINE = 0.998


@dataclass(frozen=True)
class Network:
    build: Callable[[], nn.Module]
    prepare: Callable[[Tensor], Tensor]
    """From (tiles, 3, height, width) bytes to the network's input."""
    key: str
    """Names the network and its weights in the cache."""
    parameters: int
    float32_modules: tuple[str, ...] = ()


class Forward(Protocol):
    precision: str

    def __call__(self, tiles: Tensor) -> np.ndarray:
        """Map bytes to float32 vectors. Safe to call from several threads."""


def probe_tiles() -> np.ndarray:
    """Three synthetic tiles, from well stained to pale. Always the same, so choices repeat."""
    rng, tiles = np.random.default_rng(0), []
    for depth in (1.0, 0.4, 0.1):
        fine, coarse = (cv2.resize(rng.random((n, n)), (256, 256))[..., None] for n in (64, 12))
        density = (fine > 0.75) * [1.1, 1.3, 0.5] + coarse * fine * [0.3, 1.2, 0.5]
        tiles.append(243 * np.exp(-depth * density) + rng.normal(0, 2, (256, 256, 3)))
    return np.clip(tiles, 0, 255).astype(np.uint8)


def agree(fast: Tensor | np.ndarray, exact: Tensor, cosine: float = MIN_COSINE) -> bool:
    """Whether every vector is as near as that cosine implies, in length too. NaN is not."""
    gaps = (torch.as_tensor(fast).float().cpu() - exact.cpu()).norm(dim=1)
    return bool((gaps <= (2 * (1 - cosine)) ** 0.5 * exact.cpu().norm(dim=1)).all())
