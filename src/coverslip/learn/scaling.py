"""Scaling the features for a network, by the training tiles.

Each column is standardised. The few directions that dominate, which are often stain and scanner,
may then be damped: they otherwise drown a signal that lies in a few tiles.
"""

import numpy as np
import torch
from torch import Tensor

from coverslip.learn.model import Tensors, standardiser


def learn_scalings(tiles: np.ndarray, counts: set[int]) -> dict[int, Tensors]:
    """For each number of directions to damp down to the variance of the next one."""
    from sklearn.utils.extmath import randomized_svd

    centre, spread = standardiser(tiles)
    scaled, scalings = (tiles - centre) / spread if any(counts) else tiles, {}
    for count in counts:
        scalings[count] = {"centre": centre, "spread": spread}
        if damped := min(count, min(scaled.shape) // 4):
            _, sizes, axes = randomized_svd(scaled, damped + 1, n_iter=2, random_state=0)
            kept = np.clip(sizes[-1] / np.maximum(sizes[:-1], 1e-9), 0.02, 1)
            total = max(np.einsum("ij,ij->i", scaled, scaled).sum(dtype=float), 1e-9)
            left = max(1 - (sizes[:-1] ** 2 * (1 - kept**2)).sum() / total, 1e-4)
            removed = axes[:-1] * np.sqrt(1 - kept)[:, None]
            scalings[count] |= {"spread": spread * np.float32(left**0.5), "damped": removed}
    return scalings


class Scaling:
    def __init__(self, tensors: Tensors, device: torch.device) -> None:
        self.device = device
        self._centre = torch.tensor(tensors["centre"], device=device)
        self._scale = 1 / torch.tensor(tensors["spread"], device=device)
        damped = tensors.get("damped")
        self._damped = None if damped is None else torch.tensor(damped).float().to(device)

    def _damp(self, rows: Tensor) -> Tensor:
        if self._damped is None:
            return rows
        return rows.addmm(rows @ self._damped.T, self._damped, alpha=-1)

    def apply(self, tiles: Tensor) -> Tensor:
        return self._damp((tiles - self._centre) * self._scale)

    def linear(self, tiles: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """A layer on the scaled tiles. Scaling its weights instead saves passes over them."""
        weight = self._damp(weight) * self._scale
        shift = -(weight @ self._centre)
        return torch.nn.functional.linear(tiles, weight, shift if bias is None else shift + bias)
