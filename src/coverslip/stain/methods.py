"""Measuring a slide's stain. Each method ends as one affine map in its own colour space.

Pixels are (count, 3) uint8 RGB. A measure is None where there is too little to go on.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from coverslip.stain.spaces import DENSITY, LAB, LAB_FROM_CUBE_ROOTS, Space

MIN_PIXELS = 200
_SPARSITY, _ROUNDS = 0.1, 60
_MAX_GAIN = 10  # beyond this a one-colour image would be noise, amplified


def _in(space: Space, pixels: np.ndarray) -> np.ndarray:
    return space.enter(torch.tensor(pixels.T[None]))[0].numpy().T.astype(np.float64)


def measure_reinhard(pixels: np.ndarray) -> np.ndarray | None:
    """(2, 3): the mean and spread of CIELAB's L, a and b."""
    lab = _in(LAB, pixels) @ LAB_FROM_CUBE_ROOTS.T - [16, 0, 0]
    return np.stack([lab.mean(axis=0), lab.std(axis=0)])


def map_reinhard(source: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    if (source[1] * _MAX_GAIN < target[1]).all():
        return None
    gain = target[1] / np.maximum(source[1], target[1] / _MAX_GAIN)
    shift = (target[0] + [16, 0, 0]) - gain * (source[0] + [16, 0, 0])
    return np.linalg.solve(LAB_FROM_CUBE_ROOTS, np.c_[gain[:, None] * LAB_FROM_CUBE_ROOTS, shift])


def _with_strengths(dyes: np.ndarray, density: np.ndarray) -> np.ndarray | None:
    """(2, 4): haematoxylin, then eosin, each as a unit vector and its 99th percentile."""
    dyes = dyes / np.linalg.norm(dyes, axis=1, keepdims=True).clip(1e-12)
    if not 0 < dyes[0] @ dyes[1] < np.cos(np.radians(3)):
        return None
    dyes = dyes[np.argsort(-dyes[:, 0])]
    return np.c_[dyes, np.percentile(density @ np.linalg.pinv(dyes), 99, axis=0)]


def measure_macenko(pixels: np.ndarray) -> np.ndarray | None:
    density = _in(DENSITY, pixels)
    strong = density[density.min(axis=1) >= 0.15]
    strong = strong if len(strong) >= MIN_PIXELS else density  # a faded slide has few such pixels
    plane = np.linalg.eigh(np.cov(strong.T))[1][:, [2, 1]]
    points = strong @ plane @ [1, 1j]
    # Angles are taken from the mean direction, so that they cannot wrap around.
    middle = points.mean()
    ends = middle * np.exp(1j * np.percentile(np.angle(points * middle.conjugate()), [1, 99]))
    return _with_strengths(np.c_[ends.real, ends.imag] @ plane.T, density)


def measure_vahadane(pixels: np.ndarray) -> np.ndarray | None:
    """Sparse non-negative factorisation, by coordinate descent from the usual dyes."""
    density = _in(DENSITY, pixels)
    if density.std(axis=0).max() < 0.01:
        return None
    dyes, amounts = np.array(_USUAL_DYES)[:, :3], np.zeros((2, len(density)))
    for _ in range(_ROUNDS):
        pull, overlap = dyes @ density.T - _SPARSITY, dyes[0] @ dyes[1]
        for one in (0, 1) * 4:
            amounts[one] = (pull[one] - overlap * amounts[1 - one]).clip(0)
        for one in (0, 1):
            rest = amounts[one] @ density - (amounts[one] @ amounts[1 - one]) * dyes[1 - one]
            if (rest := rest.clip(0)).any():
                dyes[one] = rest / np.linalg.norm(rest)
    return _with_strengths(dyes, density)


def map_dyes(source: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    if (source[:, 3] * _MAX_GAIN < target[:, 3]).all():
        return None
    gain = target[:, 3] / np.maximum(source[:, 3], target[:, 3] / _MAX_GAIN)
    return np.c_[(np.linalg.pinv(source[:, :3]) @ (gain[:, None] * target[:, :3])).T, np.zeros(3)]


@dataclass(frozen=True)
class Method:
    space: Space
    measure: Callable[[np.ndarray], np.ndarray | None]
    mapping: Callable[[np.ndarray, np.ndarray], np.ndarray | None]
    """From two measures to the (3, 4) affine map that takes the first to the second."""
    default_target: list[list[float]]


# torchstain's target, and Slideflow's for Reinhard without brightness standardisation.
_USUAL_DYES = [[0.5626, 0.7201, 0.4062, 1.9705], [0.2159, 0.8012, 0.5581, 1.0308]]
_USUAL_LAB = [[58.12343, 26.483482, -12.701005], [14.675022, 7.5744166, 5.226378]]

METHODS = {
    "reinhard": Method(LAB, measure_reinhard, map_reinhard, _USUAL_LAB),
    "macenko": Method(DENSITY, measure_macenko, map_dyes, _USUAL_DYES),
    "vahadane": Method(DENSITY, measure_vahadane, map_dyes, _USUAL_DYES),
}
