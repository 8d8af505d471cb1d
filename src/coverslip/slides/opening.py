"""Opening a slide, here or on remote storage, and settling its scale."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coverslip.errors import FileError
from coverslip.settings.sources import MAX_MPP, MIN_MPP
from coverslip.slides.colour import to_srgb
from coverslip.slides.formats import is_one_file
from coverslip.slides.isolated import isolated
from coverslip.slides.slide import Slide
from coverslip.slides.tiff_reader import TiffReader
from coverslip.urls import Url

MAX_SIDE_PX = 1_000_000


def _open(path: Path, pixels: bool) -> Slide:
    if isinstance(path, Url) and not is_one_file(path):
        raise FileError(f"{path}: a slide of several files cannot be remote. Copy it here.")
    if isinstance(path, Url) and not pixels:
        with suppress(Exception):  # fetching it whole then names the fault
            header = TiffReader(path, path.open())
            if header.is_plain:
                return header
            header.close()
    return isolated(path)


def open_slide(path: Path, *, icc: bool = False, pixels: bool = True) -> Slide:
    """With `icc`, tiles cut from the slide are converted from its profile, if any, to sRGB.

    Without `pixels`, a remote TIFF is not fetched, and only its header may be used.
    """
    slide = _open(path, pixels)
    try:
        base = slide.levels[0]
        if max(base.width, base.height) > MAX_SIDE_PX:
            raise FileError(
                f"{path}: is {base.width:,} by {base.height:,} px, past the limit of "
                f"{MAX_SIDE_PX:,} a side. Export it in parts."
            )
        if icc and slide.icc_profile:
            slide.convert_colour = to_srgb(slide.icc_profile, path)
    except FileError:
        slide.close()
        raise
    return slide


class Scale(NamedTuple):
    mpp: float
    """Microns per level-0 pixel."""
    origin: str


def resolve_scale(slide: Slide, fallback: float | None, override: float | None = None) -> Scale:
    """The table's value, else the file's own if plausible, else `fallback`."""
    if override is not None:
        return Scale(override, "table")
    x, y = slide.claimed_mpp or (0.0, 0.0)
    # A print resolution such as 1200 dpi can pass for a scale, where only scanners go finer.
    if MIN_MPP <= x <= (10 if slide.scale_may_be_for_print else MAX_MPP):
        if abs(y / x - 1) > 0.02:
            raise FileError(
                f"{slide.path}: its pixels are not square ({x:.4g} by {y:.4g} µm). "
                "Export it with square pixels."
            )
        return Scale(x, "file")
    if fallback is None:
        cause = f"an implausible scale of {x:.4g} µm/px" if x else "no scale (µm/px)"
        raise FileError(
            f"{slide.path}: {cause} in its metadata. Give it with --slide-mpp or --mpp-column."
        )
    return Scale(fallback, "--slide-mpp")
