"""One colour on each tile, placed by its coordinates. All pictures of maps come from here."""

from collections.abc import Sequence
from itertools import cycle

import cv2
import numpy as np
import shapely

from coverslip.slides.preview import Preview

OUTLINE_RGB = (0, 170, 60)
_SPECK_PX = 9  # tiles up to this size are quicker to paint all at once, pixel by pixel
# Bright, and far from the pink and purple of H&E.
_CELL_RGB = [(255, 215, 0), (0, 200, 60), (230, 20, 20), (0, 110, 255), (0, 225, 225)]
_CELL_RGB += [(255, 130, 0), (20, 20, 20), (150, 255, 0), (130, 80, 20), (128, 128, 128)]


def paint(
    coords: np.ndarray,
    span0_px: float,
    colours: np.ndarray,
    box0_px: Sequence[float],
    size: Sequence[int],
) -> np.ndarray:
    """RGBA of `size` (width, height), which shows `box0_px`: x, y, width and height."""
    scale, near = np.divide(size, box0_px[2:]), np.arange(len(coords))
    for axis in (1, 0):
        own, reach = coords[near, axis], span0_px + 1 + 1 / scale[axis]
        near = near[(own > box0_px[axis] - reach) & (own < box0_px[axis] + box0_px[2 + axis])]
    coords, colours = coords[near], colours[near]
    starts = np.rint((coords - box0_px[:2]) * scale).astype(int)
    ends = np.rint((coords + np.ceil(span0_px) - box0_px[:2]) * scale).astype(int)  # no seams
    ends = np.maximum(ends, starts + 1)  # however far out, a tile stays visible
    seen = (ends > 0).all(axis=1) & (starts < size).all(axis=1)
    painted = np.zeros((size[1], size[0]), np.uint32)
    packed = np.ascontiguousarray(colours[seen], np.uint8).view(np.uint32)[:, 0]
    (lefts, tops), (rights, bottoms) = starts[seen].clip(0).T, np.minimum(ends[seen], size).T
    side = max((rights - lefts).max(initial=0), (bottoms - tops).max(initial=0))
    if side <= _SPECK_PX:
        for down, across in np.ndindex(side, side):
            painted[
                np.minimum(tops + down, bottoms - 1), np.minimum(lefts + across, rights - 1)
            ] = packed
    else:
        boxes = np.c_[lefts, tops, rights, bottoms].tolist()
        for (left, top, right, bottom), colour in zip(boxes, packed, strict=True):
            painted[top:bottom, left:right] = colour
    return painted[..., None].view(np.uint8)


def draw_map(
    preview: Preview, coords: np.ndarray, span0_px: float, colours: np.ndarray
) -> np.ndarray:
    """Over the slide in grey."""
    grey = np.repeat(cv2.cvtColor(preview.rgb, cv2.COLOR_RGB2GRAY)[..., None], 3, axis=2)
    painted = paint(coords, span0_px, colours, preview.box0_px.tolist(), grey.shape[1::-1])
    alpha = painted[..., 3].astype(np.float32) * (0.8 / 255)
    return cv2.blendLinear(painted[..., :3].copy(), grey, alpha, 1 - alpha)


def draw_outlines(preview: Preview, area: shapely.Geometry) -> np.ndarray:
    scale, origin = np.divide(preview.rgb.shape[1::-1], preview.box0_px[2:]), preview.box0_px[:2]
    rings = shapely.get_rings(shapely.get_parts(area))
    lines = [np.rint((shapely.get_coordinates(r) - origin) * scale).astype(np.int32) for r in rings]
    width = max(max(preview.rgb.shape) // 250, 1)
    return cv2.polylines(preview.rgb.copy(), lines, True, OUTLINE_RGB, width, cv2.LINE_AA)


def cell_colours(classes: Sequence[str]) -> dict[str, list[int]]:
    return {name: list(rgb) for name, rgb in zip(classes, cycle(_CELL_RGB))}
