"""Choosing a reader by a file's content."""

import re
import struct
from pathlib import Path

import openslide

from coverslip.errors import FileError, some
from coverslip.slides.dicom import DicomReader, is_dicom
from coverslip.slides.flat_images import FlatReader, flat_format
from coverslip.slides.openslide_reader import OpenSlideReader
from coverslip.slides.slide import Slide
from coverslip.slides.tiff_reader import TiffReader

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
_IN_SEVERAL_FILES = (".mrxs", ".vms", ".vmu", ".dcm", "")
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


def is_one_file(path: Path, format: str = "") -> bool:
    """Trestle's and DICOM's parts can have any name, so the format tells where it is known."""
    return path.suffix.lower() not in _IN_SEVERAL_FILES and format not in ("dicom", "trestle")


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


def open_reader(path: Path) -> Slide:
    try:
        return _reader(path)
    except _UNREADABLE as error:
        raise FileError(
            f"{path}: truncated, damaged or not a slide ({error}). Copy or export it again."
        ) from None
