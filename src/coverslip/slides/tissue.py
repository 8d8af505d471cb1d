"""Finding stained tissue by which colours it absorbs, not by how dark it is."""

import cv2
import numpy as np

from coverslip.slides.grid import Grid
from coverslip.slides.overview import Overview

METHOD = "stain-1"
"""Part of every feature file's key. Change it whenever the chosen tiles could change."""

MIN_TISSUE_SHARE = 0.25
_MIN_STAIN = 0.02
_MIN_FRAGMENT_UM2 = 2_500
_CLOSING_UM = 50


def _glass_colour(rgb: np.ndarray) -> np.ndarray:
    """The commonest bright, nearly grey colour: scanners tint their glass."""
    pixels = rgb[::4, ::4].reshape(-1, 3).astype(np.int16)
    low, high = pixels.min(axis=1), pixels.max(axis=1)
    # Pure white is padding or unscanned area, if anything else could be glass.
    bright = pixels[(low > 170) & (low < 254) & (high - low < 30)]
    if len(bright) < 0.05 * len(pixels):
        return np.full(3, 255.0)
    green = bright[:, 1]
    return np.median(bright[abs(green - np.bincount(green).argmax()) <= 2], axis=0)


def _density(rgb: np.ndarray) -> list[np.ndarray]:
    """Optical density of red, green and blue, where glass is 0."""
    values = np.maximum(np.arange(256), 8)
    tables = [np.log(glass / values).clip(0).astype(np.float32) for glass in _glass_colour(rgb)]
    return [cv2.LUT(plane, table) for plane, table in zip(cv2.split(rgb), tables, strict=True)]


def _disc(diameter_um: float, mpp: float) -> np.ndarray:
    side = 2 * round(diameter_um / mpp / 2) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def find_tissue(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """Map a (height, width, 3) uint8 overview to a boolean mask."""
    red, green, blue = _density(cv2.blur(rgb, (3, 3)))
    # Both dyes absorb green most. Shadows, dust and black ink absorb all colours alike.
    stain = green - (red + blue) / 2
    mask = (stain > _MIN_STAIN + 0.05 * green).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _disc(_CLOSING_UM, mpp))
    _, fragments, facts, _ = cv2.connectedComponentsWithStats(mask)
    large = facts[:, cv2.CC_STAT_AREA] * mpp**2 >= _MIN_FRAGMENT_UM2
    large[0] = False
    return large[fragments]


def tissue_share(grid: Grid, overview: Overview, mask: np.ndarray) -> np.ndarray:
    """The share of each tile that lies on the mask."""
    total = cv2.integral(mask.astype(np.uint8))
    start = np.rint(overview.to_pixels(grid.coords)).astype(int)
    end = np.maximum(
        np.rint(overview.to_pixels(grid.coords + grid.span0_px)).astype(int), start + 1
    )
    (x0, y0), (x1, y1) = (corner.clip(0, mask.shape[::-1]).T for corner in (start, end))
    inside = total[y1, x1] - total[y0, x1] - total[y1, x0] + total[y0, x0]
    return inside / (end - start).prod(axis=1)


def tiles_on_tissue(grid: Grid, overview: Overview, mask: np.ndarray) -> Grid:
    share = tissue_share(grid, overview, mask)
    # Tissue too small to fill any tile that far still gives its best tiles.
    needed = MIN_TISSUE_SHARE if share.max() >= MIN_TISSUE_SHARE else share.max() / 2
    return grid.select((share >= needed) & (share > 0))
