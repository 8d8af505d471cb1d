"""Pen marks and coverslip edges, from the optical density of red, green and blue."""

from functools import reduce

import cv2
import numpy as np

from coverslip.slides.morphology import morph, side_px

_STROKE_UM = 50
_WIDE_STROKE_UM = 130
_SKIP_UM = 1_200
_INK_MARGIN_UM = 130
_EDGE_LENGTH_UM, _EDGE_MARGIN_UM = 2_000, 500


def _stroke(sure: np.ndarray, likely: np.ndarray, width_um: float, mpp: float) -> np.ndarray:
    """Areas of a likely colour that hold a patch of a sure one, as wide as a pen's line."""
    sure = morph(sure, cv2.MORPH_OPEN, side_px(width_um, mpp, 3))
    if not sure.any():
        return sure
    likely = morph(likely, cv2.MORPH_OPEN, side_px(_STROKE_UM, mpp)) | sure
    # A pen skips, and other ink may cross its line.
    bridged = cv2.dilate(likely.view(np.uint8), np.ones(side_px(_SKIP_UM, mpp), np.uint8))
    number, areas = cv2.connectedComponents(bridged)
    return likely & (np.bincount(areas[sure], minlength=number) > 0)[areas]


def _find_edges(density: list[np.ndarray], mpp: float) -> np.ndarray:
    """A coverslip's edge or a shadow has no colour, is long, and runs off the scan."""
    high, low = reduce(cv2.max, density), reduce(cv2.min, density)
    grey = (high < 1.3 * low) & (low > 0.13)
    if not grey.any():
        return grey
    _, areas, facts, _ = cv2.connectedComponentsWithStats(grey.view(np.uint8))
    corner, size = facts[:, :2], facts[:, 2:4]
    at_border = (corner <= 2).any(axis=1) | (corner + size >= np.array(grey.shape[::-1]) - 2).any(
        axis=1
    )
    is_edge = at_border & (size.max(axis=1) * mpp > _EDGE_LENGTH_UM)
    is_edge[0] = False
    return morph(is_edge[areas], cv2.MORPH_DILATE, side_px(_EDGE_MARGIN_UM, mpp, 5))


def find_ink(density: list[np.ndarray], mpp: float) -> np.ndarray:
    red, green, blue = (cv2.blur(plane, (3, 3)) for plane in density)
    least = np.minimum(red, blue)
    # Haematoxylin absorbs red at most about as much as green. Blue and green inks absorb more.
    cool = _stroke(
        (red > np.maximum(1.4 * green + 0.1, 0.3))
        | ((red > 1.25) & (red > 0.95 * green) & (blue < red)),
        (red > 1.25 * green + 0.03) | ((red > 0.8) & (red > 0.78 * green) & (blue < red)),
        _STROKE_UM,
        mpp,
    )
    # Nuclei let blue through, blood lets red through, and DAB and melanin are brown.
    grey = (least > 0.55 * green) & (blue < 1.35 * red) & (blue > 0.75 * red)
    black = _stroke(grey & (least > 1.25), grey & (least > 0.8), _WIDE_STROKE_UM, mpp)
    # Blood and eosin let more blue through than red or orange ink does.
    on_tissue = (red < 0.42 * green) & (blue > 0.5 * green + 0.19)
    on_glass = (red < 0.11 * green) & (blue > 0.67 * green) & (green > 0.6)
    strong = (green > 1.2) & (blue > 0.82 * green) & (red < 0.25 * green)
    warm = _stroke(strong, on_tissue | on_glass, _WIDE_STROKE_UM, mpp)
    ink = morph(cool | black | warm, cv2.MORPH_DILATE, side_px(_INK_MARGIN_UM, mpp, 5))
    return ink | _find_edges(density, mpp)
