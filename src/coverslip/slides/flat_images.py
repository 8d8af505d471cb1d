"""Flat images: small ones are patches, embedded whole, and large ones are slides of one level."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from coverslip.errors import FileError
from coverslip.slides.colour import to_srgb
from coverslip.slides.slide import DamagedChunk, Level, Slide, flatten_alpha, require_chunk_size

PATCH_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"})
MAX_PATCH_PX = 1024

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_TILE_WIDTH_TAG = 322
_CHUNK_PX = 1024
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_WHITE = 255, 255, 255


def flat_format(path: Path) -> str | None:
    Image.init()
    with path.open("rb") as file:
        start = file.read(16)
    return next((n for n in _FORMATS if (accepts := Image.OPEN[n][1]) and accepts(start)), None)


def open_image(path: Path) -> ImageFile.ImageFile:
    """Read the header. `Image.open` would refuse sizes that are ordinary for slides."""
    name = flat_format(path)
    if name is None:
        raise ValueError("no known image format")
    return Image.OPEN[name][0](str(path), "")  # type: ignore[arg-type]


def is_patch(path: Path) -> bool:
    """Judge by the header. A damaged PNG or JPEG counts as a patch, and fails when read."""
    suffix = path.suffix.lower()
    if suffix not in PATCH_SUFFIXES:
        return False
    try:
        with open_image(path) as image:
            tiled = _TILE_WIDTH_TAG in getattr(image, "tag_v2", ())
            return max(image.size) <= MAX_PATCH_PX and not tiled
    except _UNREADABLE:
        return not suffix.startswith(".tif")


def _rgb(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        raise FileError(f"{path}: not an 8-bit image. Export it as 8-bit RGB.")
    if image.has_transparency_data:
        return flatten_alpha(np.asarray(image.convert("RGBA")), _WHITE)
    return np.asarray(image.convert("RGB"))


@contextmanager
def _patch(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except _UNREADABLE as error:
        raise FileError(
            f"{path}: truncated, damaged or not an image ({error}). Copy or export it again."
        ) from None


def verify_patch(path: Path) -> tuple[int, int]:
    """Raise what can be seen without decoding it, or return its size."""
    with _patch(path) as image:
        image.verify()
        return image.size


def read_patch(path: Path, *, icc: bool = False) -> np.ndarray:
    """Read (height, width, 3) uint8 RGB."""
    with _patch(path) as image:
        rgb, profile = _rgb(image, path), image.info.get("icc_profile")
    return to_srgb(profile, path)(rgb) if icc and profile else rgb


class FlatReader(Slide):
    """A large PNG or JPEG, which can only be decoded whole. That waits until pixels are needed."""

    scale_may_be_for_print = True

    def __init__(self, path: Path) -> None:
        self.path, self._image, self._decoding = path, open_image(path), threading.Lock()
        self._damage: str | None = None
        require_chunk_size(path, *self._image.size)
        self.format = str(self._image.format).lower()
        self.levels = [Level(*self._image.size, 1.0, _CHUNK_PX, _CHUNK_PX)]
        self.icc_profile = self._image.info.get("icc_profile")
        x, y = self._image.info.get("dpi", (0, 0))
        self.claimed_mpp = (25_400 / x, 25_400 / y) if x and y else None

    def read_chunk(self, level: int, row: int, column: int, reduction: int) -> np.ndarray:
        with self._decoding:
            try:
                self._damage or self._image.load()
            except _UNREADABLE as error:
                self._damage = str(error)
        if self._damage:
            raise DamagedChunk(self._damage)
        x, y = column * _CHUNK_PX, row * _CHUNK_PX
        return _rgb(self._image.crop((x, y, x + _CHUNK_PX, y + _CHUNK_PX)), self.path)

    def close(self) -> None:
        self._image.close()
