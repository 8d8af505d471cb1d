"""From stored features to batches on the device: of tiles, or of one mean a bag."""

from collections.abc import Iterator

import numpy as np
import torch

from coverslip.learn.bags import Bags
from coverslip.learn.packed import Packed
from coverslip.learn.scaling import Scaling

_APPLIED_TILES, _APPLIED_BAGS = 8_192, 64
_SCALING_TILES = 8000
WHOLE = 2**62
"""As a bag size: all tiles."""


class Packer:
    """Its batches take at most `most` tiles of each bag, and hold until the next is made."""

    def __init__(self, bags: Bags, scaling: Scaling, rng: np.random.Generator) -> None:
        self._bags, self._scaling, self._rng, self._buffer = bags, scaling, rng, np.empty(0)

    @staticmethod
    def tiles_for_scaling(bags: Bags, rng: np.random.Generator) -> np.ndarray:
        share = max(_SCALING_TILES // len(bags), 1)
        return np.concatenate([bags.sample(row, share, rng) for row in range(len(bags))])

    def _packed(self, tiles: np.ndarray, sizes: list[int]) -> Packed:
        on_device = torch.from_numpy(tiles).to(self._scaling.device).float()
        return Packed(on_device, sizes, scaling=self._scaling)

    def _joined(self, bags: list[np.ndarray]) -> Packed:
        sizes, tiles = list(map(len, bags)), bags[0]
        if len(bags) > 1:
            kind = np.result_type(*bags)
            if len(self._buffer) < sum(sizes) or self._buffer.dtype != kind:
                self._buffer = np.empty((sum(sizes), tiles.shape[1]), kind)
            tiles = np.concatenate(bags, out=self._buffer[: sum(sizes)])
        return self._packed(tiles, sizes)

    def batch(self, rows: np.ndarray, most: int) -> Packed:
        return self._joined([self._bags.sample(row, most, self._rng) for row in rows])

    def in_batches(self, rows: np.ndarray, most: int = WHOLE, seed: int = 0) -> Iterator[Packed]:
        """The same tiles each time."""
        batch: list[np.ndarray] = []
        rng = np.random.default_rng(seed)
        for bag in (self._bags.sample(row, most, rng) for row in rows.tolist()):
            padded = (len(batch) + 1) * max(map(len, [bag, *batch]))
            if batch and (padded > _APPLIED_TILES or len(batch) == _APPLIED_BAGS):
                yield self._joined(batch)
                batch = []
            batch.append(bag)
        yield self._joined(batch)


class MeanPacker(Packer):
    def __init__(self, bags: Bags, scaling: Scaling, rng: np.random.Generator) -> None:
        super().__init__(bags, scaling, rng)
        self._means = bags.means()

    @staticmethod
    def tiles_for_scaling(bags: Bags, rng: np.random.Generator) -> np.ndarray:
        return bags.where(rng.permutation(len(bags)) < _SCALING_TILES).means()

    def batch(self, rows: np.ndarray, most: int) -> Packed:
        return self._packed(self._means[rows], [1] * len(rows))

    def in_batches(self, rows: np.ndarray, most: int = WHOLE, seed: int = 0) -> Iterator[Packed]:
        for start in range(0, len(rows), _APPLIED_TILES):
            yield self.batch(rows[start : start + _APPLIED_TILES], most)
