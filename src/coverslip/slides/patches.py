"""Small flat images, which are embedded whole."""

from pathlib import Path

import numpy as np
from PIL import Image

from coverslip.errors import FileError
from coverslip.slides.slide import flatten_alpha

PATCH_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff"})
MAX_PATCH_PX = 1024
_TILE_WIDTH_TAG = 322

_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def is_patch(path: Path) -> bool:
    """Judge by the header. A damaged PNG or JPEG counts as a patch, and fails when read."""
    suffix = path.suffix.lower()
    if suffix not in PATCH_SUFFIXES:
        return False
    try:
        # The format's own opener reads only the header, and has no opinion on large images.
        with path.open("rb") as file:
            start = file.read(16)
            file.seek(0)
            Image.init()
            for name in ("JPEG", "PNG", "TIFF"):
                opener, accepts = Image.OPEN[name]
                if accepts and accepts(start):
                    image = opener(file, str(path))
                    tiled = _TILE_WIDTH_TAG in getattr(image, "tag_v2", ())
                    return max(image.size) <= MAX_PATCH_PX and not tiled
    except _UNREADABLE:
        pass
    return not suffix.startswith(".tif")


def read_patch(path: Path) -> np.ndarray:
    """Read (height, width, 3) uint8 RGB."""
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise FileError(f"{path}: not an 8-bit image. Export it as 8-bit RGB.")
            if image.has_transparency_data:
                return flatten_alpha(np.asarray(image.convert("RGBA")), (255, 255, 255))
            return np.asarray(image.convert("RGB"))
    except _UNREADABLE as error:
        raise FileError(
            f"{path}: truncated, damaged or not an image ({error}). Copy or export it again."
        ) from None
