"""Colour spaces on (images, 3, pixels) tensors: from uint8 RGB, and back to floats of 0 to 255."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

# CIELAB is this matrix times the cube roots of XYZ, less 16 from L.
LAB_FROM_CUBE_ROOTS = np.array([[0.0, 116, 0], [500, -500, 0], [0, 200, -200]])

_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_XYZ /= np.array([0.95047, 1.0, 1.08883])[:, None]  # relative to D65 white
HED = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
"""The optical densities of haematoxylin, eosin and DAB."""
_KNEE = 6 / 29
_LEVELS = np.arange(256)
_LINEAR_LIGHT = np.where(_LEVELS > 10, ((_LEVELS + 14.025) / 269.025) ** 2.4, _LEVELS / 3294.6)
_DENSITY = -np.log((_LEVELS + 1) / 256)


@dataclass(frozen=True)
class Space:
    enter: Callable[[Tensor], Tensor]
    leave: Callable[[Tensor], Tensor]


def _power(values: Tensor, exponent: float) -> Tensor:
    return values.log_().mul_(exponent).exp_()  # several times faster than pow on a CPU


def _curve(values: Tensor, knee: float, slope: float, upper: Callable[[Tensor], Tensor]) -> Tensor:
    """`upper` above the knee, and a straight line that meets it below."""
    below = (values - knee).clamp_(max=0)
    return upper(values.clamp_(min=knee)).add_(below, alpha=slope)


def _mixed(matrix: np.ndarray, values: Tensor) -> Tensor:
    return torch.tensor(matrix, dtype=torch.float32, device=values.device) @ values


def _looked_up(table: np.ndarray, rgb: Tensor) -> Tensor:
    values = torch.tensor(table, dtype=torch.float32, device=rgb.device)
    return values.index_select(0, rgb.int().flatten()).view(rgb.shape)


def _to_cube_roots(rgb: Tensor) -> Tensor:
    linear = _looked_up(_LINEAR_LIGHT, rgb)
    return _curve(_mixed(_XYZ, linear), _KNEE**3, 1 / (3 * _KNEE**2), lambda v: _power(v, 1 / 3))


def _from_cube_roots(roots: Tensor) -> Tensor:
    linear = _mixed(np.linalg.inv(_XYZ), _curve(roots, _KNEE, 3 * _KNEE**2, lambda v: v.pow_(3)))
    return _curve(
        linear, 0.0031308, 3294.6, lambda v: _power(v, 1 / 2.4).mul_(269.025).sub_(14.025)
    )


LAB = Space(_to_cube_roots, _from_cube_roots)
DENSITY = Space(
    partial(_looked_up, _DENSITY), lambda density: density.neg_().exp_().mul_(256).sub_(1)
)
