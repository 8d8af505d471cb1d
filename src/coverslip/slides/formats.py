"""Choosing a reader by a file's content, and settling its scale."""

import struct
from pathlib import Path

import openslide

from coverslip.errors import FileError
from coverslip.settings import MAX_MPP, MIN_MPP
from coverslip.slides.openslide_reader import OpenSlideReader
from coverslip.slides.slide import Slide
from coverslip.slides.tiff_reader import TiffReader

SLIDE_SUFFIXES = frozenset(
    {".svs", ".tif", ".tiff", ".btf", ".tf8", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs"}
    | {".svslide", ".bif", ".dcm", ".czi", ".avs"}
)
# Other vendors' TIFFs have overlaps, offsets or odd levels that OpenSlide knows about.
_PLAIN_TIFF = ("aperio", "generic-tiff", None)
_UNREADABLE = (OSError, ValueError, LookupError, struct.error, openslide.OpenSlideError)


def open_slide(path: Path) -> Slide:
    try:
        if path.stat().st_size == 0:
            raise FileError(f"{path}: the file is empty. Copy or download it again.")
        plain = openslide.OpenSlide.detect_format(path) in _PLAIN_TIFF
        return TiffReader(path) if plain else OpenSlideReader(path)
    except _UNREADABLE as error:
        raise FileError(
            f"{path}: truncated, damaged or not a slide ({error}). Copy or export it again."
        ) from None


def resolve_mpp(slide: Slide, fallback: float | None) -> float:
    """Microns per level-0 pixel: the file's own, or `fallback` where it has no plausible one."""
    x, y = slide.claimed_mpp or (0.0, 0.0)
    if MIN_MPP <= x <= MAX_MPP:
        if abs(y / x - 1) > 0.02:
            raise FileError(
                f"{slide.path}: its pixels are not square ({x:.4g} by {y:.4g} µm). "
                "Export it with square pixels."
            )
        return x
    if fallback is None:
        cause = f"an implausible scale of {x:.4g} µm/px" if x else "no scale (µm/px)"
        raise FileError(f"{slide.path}: {cause} in its metadata. Give it with --slide-mpp.")
    return fallback
