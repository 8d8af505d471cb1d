"""Finding tissue and ink by which colours they absorb, not by how dark they are.

All thresholds are optical densities above the slide's own glass, so that a pale section is judged
alike whatever lies beside it.
"""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

METHOD = "density-1"
"""Part of every feature file's key. Change it whenever the chosen tiles could change."""

_TEXTURE_UM = 60
_CLOSING_UM = 120
_MIN_FRAGMENT_UM2 = 2_500
_STROKE_UM = 50
_WIDE_STROKE_UM = 130
_SKIP_UM = 1_200
_INK_MARGIN_UM = 130
_EDGE_LENGTH_UM, _EDGE_MARGIN_UM = 2_000, 500


class Masks(NamedTuple):
    tissue: np.ndarray
    ink: np.ndarray


def is_dark_field(rgb: np.ndarray) -> bool:
    """Black unscanned areas still leave bright glass beside them. Fluorescence leaves none."""
    pixels = rgb[::2, ::2].reshape(-1, 3)
    dark = np.mean(pixels.max(axis=1) < 50)
    return bool(dark > 0.5 and np.mean(pixels.min(axis=1) > 120) < 0.05 * (1 - dark) + 1e-9)


def _glass_colour(rgb: np.ndarray) -> np.ndarray:
    """The commonest colour that is bright, nearly grey and smooth: scanners tint their glass."""
    step = max(round((rgb.size / 100_000) ** 0.5), 1)
    pixels = rgb[::step, :-1:step].reshape(-1, 3).astype(np.int16)
    roughness = abs(pixels[:, 1] - rgb[::step, 1::step, 1].ravel())
    low, high, green = pixels.min(axis=1), pixels.max(axis=1), pixels[:, 1]
    # Pure white is padding or unscanned area, if anything else could be glass.
    scanned = (low < 254) & (high > 50)
    pale = scanned & (low > 170) & (high - low < 20)
    tally = np.convolve(
        np.bincount(green[pale & (roughness <= 1)], minlength=256), np.ones(5), "same"
    )
    near = pale & (abs(green - tally.argmax()) <= 2)
    if near.sum() <= 0.05 * scanned.sum() or np.median(roughness[near]) > 1:
        return np.full(3, 255.0)
    return np.median(pixels[near], axis=0)


def _density(rgb: np.ndarray) -> list[np.ndarray]:
    """Optical density of red, green and blue, where glass is 0."""
    values = np.maximum(np.arange(256), 8)
    tables = [np.log(glass / values).clip(0).astype(np.float32) for glass in _glass_colour(rgb)]
    return [cv2.LUT(plane, table) for plane, table in zip(cv2.split(rgb), tables, strict=True)]


def _side(microns: float, mpp: float, least: int = 1) -> tuple[int, int]:
    return (max(2 * round(microns / mpp / 2) + 1, least),) * 2


def _morph(mask: np.ndarray, operation: int, side: tuple[int, int]) -> np.ndarray:
    shape = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, side)
    return cv2.morphologyEx(mask.view(np.uint8), operation, shape).view(bool)


def _stroke(sure: np.ndarray, likely: np.ndarray, width_um: float, mpp: float) -> np.ndarray:
    """Areas of a likely colour that hold a patch of a sure one, as wide as a pen's line."""
    sure = _morph(sure, cv2.MORPH_OPEN, _side(width_um, mpp, 3))
    if not sure.any():
        return sure
    likely = _morph(likely, cv2.MORPH_OPEN, _side(_STROKE_UM, mpp)) | sure
    # A pen skips, and other ink may cross its line.
    bridged = cv2.dilate(likely.view(np.uint8), np.ones(_side(_SKIP_UM, mpp), np.uint8))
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
    return _morph(is_edge[areas], cv2.MORPH_DILATE, _side(_EDGE_MARGIN_UM, mpp, 5))


def _find_ink(density: list[np.ndarray], mpp: float) -> np.ndarray:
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
    warm = _stroke(
        (green > 1.2) & (blue > 0.82 * green) & (red < 0.25 * green),
        (red < 0.42 * green) & (blue > 0.5 * green + 0.19)
        | (red < 0.11 * green) & (blue > 0.67 * green) & (green > 0.6),
        _WIDE_STROKE_UM,
        mpp,
    )
    ink = _morph(cool | black | warm, cv2.MORPH_DILATE, _side(_INK_MARGIN_UM, mpp, 5))
    return ink | _find_edges(density, mpp)


def _find_stain(density: list[np.ndarray], mpp: float) -> np.ndarray:
    red, green, blue = density
    # Both of H&E's dyes absorb green most. Shadows and dust absorb all colours alike.
    magenta = green - (red + blue) / 2 > 0.03 + 0.1 * green
    # Fainter or other colours count where they have texture, which tinted glass lacks.
    window = _side(_TEXTURE_UM, mpp, 3)
    high, low = reduce(cv2.max, density), reduce(cv2.min, density)
    colour, mean = cv2.blur(high - low, window), cv2.blur(green, window)
    varied = cv2.blur(green * green, window) - mean * mean > 0.008**2
    # Closing joins the thin walls of fat and lung, so that the spaces between them count.
    closing = _side(_CLOSING_UM, mpp, 3)
    cells = _morph(high - low > 0.03 + 0.3 * high, cv2.MORPH_DILATE, window)  # too few for a mean
    textured = _morph(varied & (cells | (colour > 0.012 + 0.16 * mean)), cv2.MORPH_CLOSE, closing)
    textured = _morph(textured, cv2.MORPH_ERODE, window)  # takes back the window's spread
    return _morph(magenta | textured, cv2.MORPH_CLOSE, closing)


def find_tissue(rgb: np.ndarray, mpp: float) -> Masks:
    """Map a (height, width, 3) uint8 overview to boolean masks that do not overlap."""
    density = _density(rgb)
    ink = _find_ink(density, mpp)
    tissue = _find_stain(density, mpp) & ~ink
    _, fragments, facts, _ = cv2.connectedComponentsWithStats(tissue.view(np.uint8))
    large = facts[:, cv2.CC_STAT_AREA] >= max(_MIN_FRAGMENT_UM2 / mpp**2, min(12, tissue.size / 4))
    large[0] = False
    return Masks(large[fragments], ink)
