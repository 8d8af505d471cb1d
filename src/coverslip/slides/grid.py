"""Tile geometry: from a physical scale to pixels of one level."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coverslip.errors import FileError
from coverslip.slides.slide import Level, Slide

SCALE_TOLERANCE = 0.02
MAX_TILES, MAX_READ_PX = 5_000_000, 16_384


class Tiling(NamedTuple):
    tile_px: int
    mpp: float


@dataclass(frozen=True)
class Cutting:
    """The defaults suit encoders."""

    margin_px: int = 0
    """Context on every side of a tile, which its neighbours share."""
    least_tissue: float = 0.25
    most_enlargement: float = 1.5


FOR_ENCODERS = Cutting()


@dataclass(frozen=True)
class Grid:
    """Squares of `read_px` on one level, each delivered at `tile_px`."""

    level: int
    downsample: float
    read_px: int
    tile_px: int
    reduction: int
    """How much of the shrinking the decoder does."""
    cells: np.ndarray
    """(tiles, 2): column and row of each tile, row by row, which is also the file's order."""
    margin_px: int = 0

    @property
    def side_px(self) -> int:
        """As delivered."""
        return self.tile_px + 2 * self.margin_px

    @property
    def decoded_margin_px(self) -> int:
        return round(self.margin_px * (self.read_px // self.reduction) / self.tile_px)

    @property
    def span0_px(self) -> float:
        """A tile's side in level-0 pixels."""
        return self.read_px * self.downsample

    @property
    def coords(self) -> np.ndarray:
        return np.rint(self.cells * self.span0_px).astype(np.int64)

    def select(self, chosen: np.ndarray | slice) -> "Grid":
        return replace(self, cells=self.cells[chosen])


def _reduction(level: Level, read_px: int, tile_px: int) -> int:
    # Shrinking twice strays from one area resize, unless the second step is whole or large.
    for reduction in (8, 4, 2):
        rest = read_px / reduction / tile_px
        whole = read_px % reduction == 0 and reduction <= level.max_reduction
        if whole and (rest == 1 or rest >= 2):
            return reduction
    return 1


def best_level(slide: Slide, downsample: float) -> int:
    """The smallest level that is still fine enough."""
    limit = downsample * (1 + SCALE_TOLERANCE)
    return max((i for i, lv in enumerate(slide.levels) if lv.downsample <= limit), default=0)


def grid_of(slide: Slide, level: int, read_px: int, tile_px: int, cells: np.ndarray) -> Grid:
    own = slide.levels[level]
    return Grid(level, own.downsample, read_px, tile_px, _reduction(own, read_px, tile_px), cells)


def cover(slide: Slide, level: int, read_px: int, tile_px: int) -> Grid:
    """All tiles that touch the scanned part of the slide."""
    downsample, (x, y, width, height) = slide.levels[level].downsample, slide.bounds
    span = read_px * downsample
    columns, rows = np.meshgrid(
        np.arange(int(x // span), int(np.ceil((x + width) / span))),
        np.arange(int(y // span), int(np.ceil((y + height) / span))),
    )
    return grid_of(slide, level, read_px, tile_px, np.c_[columns.ravel(), rows.ravel()])


def tile_geometry(
    slide: Slide, slide_mpp: float, tiling: Tiling, cutting: Cutting = FOR_ENCODERS
) -> tuple[int, int]:
    """The level to read, and a tile's side in its pixels."""
    downsample = tiling.mpp / slide_mpp
    if downsample < 1 / cutting.most_enlargement:
        raise FileError(
            f"{slide.path}: scanned at {slide_mpp:.3g} µm/px, too coarse for tiles at "
            f"{tiling.mpp:g} µm/px. Use a finer scan, or a coarser --mpp or model."
        )
    level = best_level(slide, downsample)
    factor = downsample / slide.levels[level].downsample
    power_of_two = 2 ** max(round(np.log2(factor)), 0)
    if abs(power_of_two / factor - 1) <= SCALE_TOLERANCE + 1e-9:
        factor = power_of_two
    read_px = round(tiling.tile_px * factor)
    span0_px = read_px * slide.levels[level].downsample
    if slide.bounds.width * slide.bounds.height / span0_px**2 > MAX_TILES:
        raise FileError(
            f"{slide.path}: has room for more than the limit of {MAX_TILES:,} tiles of "
            f"{tiling.tile_px * tiling.mpp:g} µm. Check its scale, or use larger tiles."
        )
    if read_px > MAX_READ_PX:
        raise FileError(
            f"{slide.path}: one tile would span {read_px:,} stored pixels, past the limit of "
            f"{MAX_READ_PX:,}. Use smaller tiles, or a slide with a pyramid."
        )
    return level, read_px


def plan_grid(
    slide: Slide, slide_mpp: float, tiling: Tiling, cutting: Cutting = FOR_ENCODERS
) -> Grid:
    grid = cover(slide, *tile_geometry(slide, slide_mpp, tiling, cutting), tiling.tile_px)
    return replace(grid, margin_px=cutting.margin_px)
