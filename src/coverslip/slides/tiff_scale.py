"""Where a TIFF states its scale."""

import re
from xml.etree import ElementTree

import tifffile

_MICRONS_IN_TAG_UNIT = {2: 25_400, 3: 10_000, 4: 1_000, 5: 1}
_MICRONS_IN_OME_UNIT = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}


def aperio_number(page: tifffile.TiffPage, name: str) -> float | None:
    stated = re.search(rf"\|\s*{name}\s*=\s*(\d*[.,]?\d+)", page.description)
    return float(stated[1].replace(",", ".")) if stated else None


def described_mpp(page: tifffile.TiffPage) -> tuple[float, float] | None:
    """From Aperio's, OME's or ImageJ's description."""
    if mpp := aperio_number(page, "MPP"):
        return mpp, mpp
    if re.search(r"(?m)^unit=(micron|um|µm|\\u00B5m)$", page.description):
        return resolution_mpp(page, microns=1)
    pixels = ElementTree.fromstring(page.description).find(".//{*}Pixels") if page.is_ome else None
    if pixels is None:
        return None
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * _MICRONS_IN_OME_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return (x, y or x) if x else None


def resolution_mpp(
    page: tifffile.TiffPage, microns: int | None = None
) -> tuple[float, float] | None:
    unit = microns or _MICRONS_IN_TAG_UNIT.get(page.resolutionunit)
    x, y = (page.tags.valueof(tag, (0, 1)) for tag in ("XResolution", "YResolution"))
    return (unit * x[1] / x[0], unit * y[1] / y[0]) if unit and x[0] and y[0] else None
