"""Finding tissue and ink by which colours they absorb, not by how dark they are.

All thresholds are optical densities above the slide's own glass, so that a pale section is judged
alike whatever lies beside it.
"""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from coverslip.slides.ink import find_ink
from coverslip.slides.morphology import morph, side_px

METHOD = "density-1"
"""Part of every feature file's key. Change it whenever the chosen tiles could change."""

_TEXTURE_UM = 60
_CLOSING_UM = 120
_MIN_FRAGMENT_UM2 = 2_500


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


def _find_stain(density: list[np.ndarray], mpp: float) -> np.ndarray:
    red, green, blue = density
    # Both of H&E's dyes absorb green most. Shadows and dust absorb all colours alike.
    magenta = green - (red + blue) / 2 > 0.03 + 0.1 * green
    # Fainter or other colours count where they have texture, which tinted glass lacks.
    window = side_px(_TEXTURE_UM, mpp, 3)
    high, low = reduce(cv2.max, density), reduce(cv2.min, density)
    colour, mean = cv2.blur(high - low, window), cv2.blur(green, window)
    varied = cv2.blur(green * green, window) - mean * mean > 0.008**2
    # Closing joins the thin walls of fat and lung, so that the spaces between them count.
    closing = side_px(_CLOSING_UM, mpp, 3)
    cells = morph(high - low > 0.03 + 0.3 * high, cv2.MORPH_DILATE, window)  # too few for a mean
    textured = morph(varied & (cells | (colour > 0.012 + 0.16 * mean)), cv2.MORPH_CLOSE, closing)
    textured = morph(textured, cv2.MORPH_ERODE, window)  # takes back the window's spread
    return morph(magenta | textured, cv2.MORPH_CLOSE, closing)


def find_tissue(rgb: np.ndarray, mpp: float) -> Masks:
    """Map a (height, width, 3) uint8 overview to boolean masks that do not overlap."""
    density = _density(rgb)
    ink = find_ink(density, mpp)
    tissue = _find_stain(density, mpp) & ~ink
    _, fragments, facts, _ = cv2.connectedComponentsWithStats(tissue.view(np.uint8))
    large = facts[:, cv2.CC_STAT_AREA] >= max(_MIN_FRAGMENT_UM2 / mpp**2, min(12, tissue.size / 4))
    large[0] = False
    return Masks(large[fragments], ink)
