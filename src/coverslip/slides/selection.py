"""From masks on an overview to the tiles worth cutting."""

import cv2
import numpy as np

from coverslip.slides.grid import FOR_ENCODERS, Grid
from coverslip.slides.overview import Overview

MIN_KEPT_SHARE, MAX_AVOIDED_SHARE = 0.5, 0.05


def share_on(mask: np.ndarray, grid: Grid, overview: Overview) -> np.ndarray:
    """The share of each tile that lies on the mask."""
    total, coords = cv2.integral(mask.astype(np.uint8)), grid.coords
    start = np.rint(overview.to_pixels(coords)).astype(int)
    end = np.maximum(np.rint(overview.to_pixels(coords + grid.span0_px)).astype(int), start + 1)
    (x0, y0), (x1, y1) = (corner.clip(0, mask.shape[::-1]).T for corner in (start, end))
    inside = total[y1, x1] - total[y0, x1] - total[y1, x0] + total[y0, x0]
    return inside / (end - start).prod(axis=1)


def _enough(share: np.ndarray, needed: float) -> np.ndarray:
    # Something too small to fill any tile that far still gives its best tiles.
    best = share.max(initial=0)
    return (share >= (needed if best >= needed else best / 2)) & (share > 0)


def choose_tiles(
    grid: Grid,
    overview: Overview,
    tissue: np.ndarray,
    keep: np.ndarray | None,
    avoid: np.ndarray,
    least_tissue: float = FOR_ENCODERS.least_tissue,
) -> Grid:
    if keep is not None:
        grid = grid.select(_enough(share_on(keep, grid, overview), MIN_KEPT_SHARE))
    grid = grid.select(_enough(share_on(tissue, grid, overview), least_tissue))
    return grid.select(share_on(avoid, grid, overview) <= MAX_AVOIDED_SHARE)
