"""Writing outlines in QuPath's GeoJSON."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import shapely


def to_geojson(
    geometries: np.ndarray, properties: Iterable[Mapping[str, Any]], origin0_px: Iterable[float]
) -> str:
    """QuPath measures from `origin0_px`, the corner of the slide's scanned part."""
    origin = np.array(list(origin0_px))
    shapes = shapely.to_geojson(shapely.transform(geometries, lambda xy: (xy - origin).round(2)))
    features = (
        f'{{"type":"Feature","geometry":{shape},"properties":{json.dumps(own)}}}'
        for shape, own in zip(shapes, properties, strict=True)
    )
    return '{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n"
