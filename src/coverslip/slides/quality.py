"""Judging tiles by their own pixels. A few rows of each are enough."""

from dataclasses import dataclass

import numpy as np

_ROWS = 8
_WHITE = 230
_MIN_CONTRAST = 1.5  # grey levels over 4 µm; a flatter tile gives no evidence about focus
_NOISE = 1.0  # grey levels of fine detail that rounding and JPEG add to any tile


def focus(tiles: np.ndarray, mpp: float) -> np.ndarray:
    """Detail at 1 µm relative to contrast at 4 µm, which does not depend on how pale a tile is."""
    rows = tiles[:, :: max(tiles.shape[1] // _ROWS, 1), :, 1].astype(np.float32)

    def curvature(lag: int) -> np.ndarray:
        bend = rows[..., 2 * lag :] + rows[..., : -2 * lag] - 2 * rows[..., lag:-lag]
        return np.sqrt(np.einsum("trx,trx->t", bend, bend) / bend[0].size)

    lag = int(np.clip(round(1 / mpp), 1, max(tiles.shape[2] // 16, 1)))
    fine, coarse = np.sqrt((curvature(lag) ** 2 - _NOISE**2).clip(0)), curvature(4 * lag)
    return np.where(coarse < _MIN_CONTRAST, 1, fine / np.maximum(coarse, _MIN_CONTRAST))


def whitespace(tiles: np.ndarray) -> np.ndarray:
    """The share of each tile's pixels whose mean of red, green and blue is above 230."""
    pixels = tiles[:, ::4, ::4].astype(np.uint16)
    return (pixels[..., 0] + pixels[..., 1] + pixels[..., 2] > 3 * _WHITE).mean(axis=(1, 2))


@dataclass(frozen=True)
class TileFilter:
    min_focus: float
    max_whitespace: float

    def rejections(self, tiles: np.ndarray, mpp: float) -> dict[str, np.ndarray]:
        """For each reason that applies, which tiles it drops."""
        reasons = {}
        if self.max_whitespace < 1:
            reasons["white"] = whitespace(tiles) > self.max_whitespace
        if self.min_focus > 0:
            reasons["blurred"] = focus(tiles, mpp) < self.min_focus
        return reasons
