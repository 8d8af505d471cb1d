"""Choosing a reader by a file's content, and settling its scale."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import openslide

from coverslip.errors import FileError, some
from coverslip.settings.sources import MAX_MPP, MIN_MPP
from coverslip.slides.colour import to_srgb
from coverslip.slides.dicom import DicomReader, is_dicom
from coverslip.slides.flat_images import FlatReader, flat_format
from coverslip.slides.openslide_reader import OpenSlideReader
from coverslip.slides.slide import Slide
from coverslip.slides.tiff_reader import TiffReader

MAX_SIDE_PX = 1_000_000

_CONVERT = "Convert it to a pyramidal OME-TIFF, with QuPath or the vendor's software."
_UNSUPPORTED = {
    ".isyntax": f"Philips iSyntax is not supported. {_CONVERT}",
    ".i2syntax": f"Philips iSyntax is not supported. {_CONVERT}",
    ".vsi": f"Olympus VSI is not supported. {_CONVERT}",
    ".kfb": f"KFBIO is not supported. {_CONVERT}",
    ".sdpc": f"SDPC is not supported. {_CONVERT}",
    ".mds": f"Motic MDS is not supported. {_CONVERT}",
    ".mdsx": f"Motic MDS is not supported. {_CONVERT}",
    ".tmap": f"UNIC TMAP is not supported. {_CONVERT}",
    ".lif": f"Leica LIF is not supported. {_CONVERT}",
    ".nd2": f"Nikon ND2 is not supported. {_CONVERT}",
    ".jp2": f"bare JPEG 2000 is not supported. {_CONVERT}",
    ".zarr": f"Zarr is not supported. {_CONVERT}",
    ".czi": f"this kind of CZI is not supported, or the file is damaged. {_CONVERT}",
    ".partial": "an unfinished download. Download it again.",
    ".crdownload": "an unfinished download. Download it again.",
}
SLIDE_SUFFIXES = frozenset(
    {".svs", ".tif", ".tiff", ".btf", ".tf8", ".qptiff", ".ndpi", ".vms", ".vmu", ".scn"}
    | {".mrxs", ".svslide", ".bif", ".dcm", ".avs", *_UNSUPPORTED}
)
# Other vendors' TIFFs have overlaps, offsets or odd levels that OpenSlide knows about.
_PLAIN_TIFF = ("aperio", "generic-tiff", None)
_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    SyntaxError,
    struct.error,
    openslide.OpenSlideError,
)


def _require_mirax_parts(path: Path) -> None:
    index = path.with_suffix("") / "Slidedat.ini"
    names = (
        re.findall(rb"(?m)^(?:FILE_\d+|INDEXFILE)\s*=\s*(\S+)", index.read_bytes())
        if index.exists()
        else []
    )
    parts = [index, *(index.with_name(name.decode()) for name in names)]
    if missing := [part for part in parts if not part.exists()]:
        raise FileError(f"{path}: lacks {some(missing, 3)}. Copy it together with its folder.")


def _reader(path: Path) -> Slide:
    suffix = path.suffix.lower()
    if path.is_file() and path.stat().st_size == 0:
        raise FileError(f"{path}: the file is empty. Copy or download it again.")
    if suffix == ".mrxs":
        _require_mirax_parts(path)
    vendor = openslide.OpenSlide.detect_format(path)
    try:
        if vendor not in _PLAIN_TIFF:
            return OpenSlideReader(path)
        if path.is_file() and flat_format(path) in ("JPEG", "PNG"):
            return FlatReader(path)
        return TiffReader(path)
    except _UNREADABLE:
        if suffix in _UNSUPPORTED:
            raise FileError(f"{path}: {_UNSUPPORTED[suffix]}") from None
        if is_dicom(path):
            return DicomReader(path)
        raise


def open_slide(path: Path, *, icc: bool = False) -> Slide:
    """With `icc`, tiles cut from the slide are converted from its profile, if any, to sRGB."""
    try:
        slide = _reader(path)
    except _UNREADABLE as error:
        raise FileError(
            f"{path}: truncated, damaged or not a slide ({error}). Copy or export it again."
        ) from None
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
