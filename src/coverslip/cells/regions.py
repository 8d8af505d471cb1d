"""A slide's tumour, and the border at which it invades."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely import affinity

from coverslip.cohort.table import loosely
from coverslip.errors import FileError, some
from coverslip.slides.annotations import GEOJSON_SUFFIXES, Outline, read_outlines
from coverslip.slides.labelled_tiles import without_nested
from coverslip.slides.regions import areas_by_class

_TUMOUR = "tumour tumor tum cancer carcinoma adenocarcinoma invasivetumour invasivetumor neoplastic"
_HOST = "stroma str cstr complexstroma muscle mus smoothmuscle fat adipose adi lym lymphocytes"
_EMPTY = "background back glass lumen debris deb necrosis mucin mucus muc ignore"
_NEGATED = re.compile(r"\b(non?|not|peri|para|benign|normal)\b", re.IGNORECASE)
_BORDER = re.compile("border|front|margin|boundary", re.IGNORECASE)
_GRID_UM, _MOST_CELLS = 16, 4096
_CLOSED_UM, _LOOKED_UM, _SMALLEST_MASS_UM2 = 100, 150, 50_000


@dataclass(frozen=True)
class Tissue:
    """In microns."""

    tumour: shapely.Geometry
    host: shapely.Geometry
    empty: shapely.Geometry
    """Glass, lumen, debris and mucin, whose nuclei do not count."""
    border: shapely.Geometry
    """Lines. Empty where no invasion can be seen."""
    drawn: bool
    classes: list[str]
    """All that the files name."""
    unused: list[str]
    """Those that are neither tumour, host nor empty."""


def _raster(
    area: shapely.Geometry, corner: np.ndarray, step: float, shape: Iterable[int]
) -> np.ndarray:
    y, x = np.indices(tuple(shape)) + 0.5
    shapely.prepare(area)
    return shapely.contains_xy(area, corner[0] + step * x, corner[1] + step * y).astype(np.uint8)


def invasive_border(tumour: shapely.Geometry, host: shapely.Geometry) -> shapely.Geometry:
    """The parts of the tumour mass's outline where most of what lies just outside is host."""
    if tumour.is_empty or host.is_empty:
        return shapely.MultiLineString()
    low, high = np.reshape(tumour.bounds, (2, 2)) + np.array([[-2], [2]]) * _LOOKED_UM
    step = max(_GRID_UM, (high - low).max() / _MOST_CELLS)
    shape = np.ceil((high - low) / step).astype(int)[::-1]
    mass = _raster(tumour, low, step, shape)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(_CLOSED_UM / step) + 1,) * 2)
    mass = cv2.morphologyEx(mass, cv2.MORPH_CLOSE, disc)
    # Only outer outlines, so that stroma and glands within the mass are no front.
    rings = cv2.findContours(mass, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    areas = [cv2.contourArea(ring) * step**2 for ring in rings]
    least = min(_SMALLEST_MASS_UM2, max(areas, default=0))
    rings = [ring for ring, area in zip(rings, areas, strict=True) if area >= least]
    outside = 1 - cv2.drawContours(mass, rings, -1, 1, cv2.FILLED)
    window = (2 * round(_LOOKED_UM / step) + 1,) * 2
    hosts = _raster(host, low, step, shape) & outside
    facing = cv2.blur(2 * hosts.astype(np.float32) - outside, window) > 0
    lines = []
    for ring in (np.r_[own, own[:1]][:, 0] for own in rings):
        runs = (list(run) for faces, run in groupby(ring, lambda xy: facing[xy[1], xy[0]]) if faces)
        lines += [low + step * (np.array(run) + 0.5) for run in runs if len(run) > 1]
    return shapely.MultiLineString(lines).simplify(step / 2)


def _is_one_of(label: str, usual: str) -> bool:
    """The last word decides: "Invasive carcinoma 2" is tumour, and "Tumour stroma" is stroma."""
    words = re.findall("[a-z]+", label.casefold())
    last = [] if _NEGATED.search(label.replace("_", " ")) else words[-1:]
    return not set(usual.split()).isdisjoint(["".join(words), *last])


def _is_border(outline: Outline) -> bool:
    """A straight line is a ruler, unless its class says otherwise."""
    shape = outline.geometry
    return "LineString" in shape.geom_type and (
        bool(_BORDER.search(outline.label)) or shapely.get_num_coordinates(shape) > 2
    )


def read_tissue(
    paths: Sequence[Path],
    mpp: float,
    origin_px: Sequence[float],
    tumour_names: Sequence[str] = (),
    host_names: Sequence[str] = (),
) -> Tissue:
    """A drawn border takes the place of the automatic one."""

    def in_microns(parts: list[shapely.Geometry]) -> shapely.Geometry:
        return affinity.scale(shapely.union_all(parts), mpp, mpp, origin=(0, 0))

    areas: dict[str, shapely.Geometry] = {}
    lines, labels = [], {}
    for path in paths:
        for label, area in areas_by_class(path, (), tuple(origin_px)).items():
            areas[loosely(label)] = shapely.union_all([areas.get(loosely(label)), area])
            labels[loosely(label)] = label
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            drawn = filter(_is_border, read_outlines(path))
            lines += [affinity.translate(own.geometry, *origin_px) for own in drawn]
    areas = without_nested(areas)
    free = areas.keys() - set(map(loosely, (*tumour_names, *host_names)))
    roles = [
        set(map(loosely, asked)) & areas.keys()
        if asked
        else {name for name in free if _is_one_of(labels[name], usual)}
        for asked, usual in ((tumour_names, _TUMOUR), (host_names, _HOST), ((), _EMPTY))
    ]
    tumour, host, empty = (in_microns([areas[name] for name in sorted(own)]) for own in roles)
    unused = [labels[name] for name in areas if not any(name in own for own in roles)]
    if not areas and not lines:
        raise FileError(f"{some(paths)}: holds no region. Outline the tumour, or draw its border.")
    border = in_microns(lines) if lines else invasive_border(tumour, host)
    return Tissue(tumour, host, empty, border, bool(lines), sorted(areas), unused)
