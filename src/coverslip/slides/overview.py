"""A small picture of a slide's scanned part, built in blocks so that no pyramid is needed."""

from dataclasses import dataclass

import numpy as np

from coverslip.slides.cutter import Cutter
from coverslip.slides.grid import best_level, cover
from coverslip.slides.slide import Slide

_WANTED_MPP = 8.0
_MAX_SIDE_PX = 2048
_BLOCK_PX = 1024


@dataclass(frozen=True)
class Overview:
    rgb: np.ndarray
    origin0_px: tuple[float, float]
    """Where its top-left corner lies on level 0."""
    downsample: float
    mpp: float
    damaged: np.ndarray
    """True where the file could not be decoded."""

    def to_pixels(self, xy0_px: np.ndarray) -> np.ndarray:
        return (xy0_px - self.origin0_px) / self.downsample


def read_overview(slide: Slide, slide_mpp: float) -> Overview:
    x, y, width, height = slide.bounds
    by_scale, by_size = max(_WANTED_MPP / slide_mpp, 1), max(width, height) / _MAX_SIDE_PX
    level = best_level(slide, max(by_scale, by_size) * 1.4)
    # Halve the level until it is near the wanted scale, and never larger than the limit.
    to_scale, to_size = np.log2(np.array([by_scale, by_size]) / slide.levels[level].downsample)
    factor = 2 ** max(round(to_scale), int(np.ceil(to_size)), 0)
    block = max(_BLOCK_PX // factor, 1)
    grid = cover(slide, level, block * factor, block)

    first = grid.cells[0]
    columns, rows = grid.cells[-1] - first + 1
    rgb = np.empty((rows * block, columns * block, 3), np.uint8)
    damaged = np.zeros(rgb.shape[:2], bool)
    cutter, tile = Cutter(slide, [grid]), np.empty((block, block, 3), np.uint8)
    for cell in grid.cells:
        left, top = (cell - first) * block
        for box in cutter.cut_into(tile, grid, *cell.tolist()):
            damaged[top + box.y :, left + box.x :][: box.height, : box.width] = True
        rgb[top : top + block, left : left + block] = tile

    downsample = grid.downsample * factor
    left, top = int(x // downsample), int(y // downsample)
    right, bottom = (int(np.ceil(end / downsample)) for end in (x + width, y + height))
    shift_x, shift_y = first * block
    crop = slice(top - shift_y, bottom - shift_y), slice(left - shift_x, right - shift_x)
    origin = left * downsample, top * downsample
    return Overview(rgb[crop].copy(), origin, downsample, slide_mpp * downsample, damaged[crop])
