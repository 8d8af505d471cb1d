"""Outlines from QuPath GeoJSON, ASAP XML, Aperio or HALO XML, and GeoParquet."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import shapely
from shapely import affinity
from shapely.geometry import shape

from coverslip.errors import FileError

GEOJSON_SUFFIXES = frozenset({".geojson", ".json"})
OUTLINE_SUFFIXES = GEOJSON_SUFFIXES | {".xml", ".parquet"}
_ADVICE = "Export it as QuPath GeoJSON, ASAP XML, Aperio XML or a mask image."


@dataclass(frozen=True)
class Outline:
    geometry: shapely.Geometry
    """In level-0 pixels. Points and lines have no area."""
    label: str
    is_hole: bool = False


def geojson_label(properties: dict[str, Any]) -> str:
    label = properties.get("classification") or ""
    if isinstance(label, dict):
        label = label.get("name") or ": ".join(label.get("names", ()))
    return str(label)


def _geojson(item: Any) -> Iterator[Outline]:
    if isinstance(item, list) or "features" in item:
        for feature in item if isinstance(item, list) else item["features"]:
            yield from _geojson(feature)
    elif item.get("geometry", item):
        yield Outline(
            shape(item.get("geometry", item)), geojson_label(item.get("properties") or {})
        )


def _points(parent: ElementTree.Element, *tags: str) -> list[tuple[float, ...]]:
    # Some locales write decimal commas.
    found = [point for tag in tags for point in parent.iter(tag)]
    return [tuple(float(point.attrib[axis].replace(",", ".")) for axis in "XY") for point in found]


def _area(points: list[tuple[float, ...]], closed: bool) -> shapely.Geometry:
    return shapely.Polygon(points) if closed and len(points) > 2 else shapely.MultiPoint(points)


def _asap(root: ElementTree.Element) -> Iterator[Outline]:
    for annotation in root.iter("Annotation"):
        closed = annotation.get("Type") in ("Polygon", "Rectangle", "Spline")
        label = annotation.get("PartOfGroup", "")
        yield Outline(_area(_points(annotation, "Coordinate"), closed), label)


def _aperio(root: ElementTree.Element) -> Iterator[Outline]:
    for layer in root.iter("Annotation"):
        attribute = layer.find("Attributes/Attribute")
        label = layer.get("Name") or ("" if attribute is None else attribute.get("Name", ""))
        for region in layer.iter("Region"):
            kind, points = region.get("Type", "0"), _points(region, "Vertex", "V")
            geometry = _area(points, kind in ("0", "1", "2", "Polygon", "Rectangle"))
            # Rectangles and ellipses may be given by two opposite corners.
            if len(points) == 2 and kind in ("1", "2", "Rectangle", "Ellipse"):
                geometry = geometry.envelope
                if kind in ("2", "Ellipse"):
                    left, top, right, bottom = geometry.bounds
                    geometry = affinity.scale(
                        geometry.centroid.buffer(0.5), right - left, bottom - top
                    )
            yield Outline(geometry, region.get("Text") or label, region.get("NegativeROA") == "1")


def _geoparquet(path: Path) -> Iterator[Outline]:
    from coverslip.store.cells import open_cells

    with open_cells(path) as file:
        table = file.read(["geometry", "class_name"])
    shapes = shapely.from_wkb(table["geometry"].to_numpy())
    return map(Outline, shapes, map(str, table["class_name"].to_pylist()))


def read_outlines(path: Path) -> list[Outline]:
    if path.suffix.lower() not in OUTLINE_SUFFIXES:
        raise FileError(f"{path}: {path.suffix} annotations are not supported. {_ADVICE}")
    try:
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            return list(_geojson(json.loads(path.read_bytes())))
        if path.suffix.lower() == ".parquet":
            return list(_geoparquet(path))
        root = ElementTree.fromstring(path.read_bytes())
        return list({"ASAP_Annotations": _asap, "Annotations": _aperio}[root.tag](root))
    except (
        OSError,
        ValueError,
        SyntaxError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise FileError(f"{path}: not readable as annotations ({error!r}). {_ADVICE}") from None
