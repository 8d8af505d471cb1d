"""Which class of outlines each tile lies in."""

import numpy as np
import shapely

_INSIDE, _OTHERS = 0.8, 0.2  # shares of a tile


def tile_boxes(coords: np.ndarray, span0_px: float) -> np.ndarray:
    """Neighbours share their edges exactly."""
    ends = np.rint((np.rint(coords / span0_px) + 1) * span0_px)
    return shapely.box(*coords.T, *ends.T)


def share_inside(boxes: np.ndarray, area: shapely.Geometry) -> np.ndarray:
    shapely.prepare(area)
    shares = shapely.contains(area, boxes).astype(float)
    edge = (shares == 0) & shapely.intersects(area, boxes)
    cut = (shapely.clip_by_rect(area, *box).area for box in shapely.bounds(boxes[edge]))
    shares[edge] = np.fromiter(cut, float) / shapely.area(boxes[edge])
    return shares


def without_nested(areas: dict[str, shapely.Geometry]) -> dict[str, shapely.Geometry]:
    """An outline drawn inside one of another class, such as necrosis in tumour, takes its place."""
    parts = [(name, part) for name, area in areas.items() for part in shapely.get_parts(area)]
    tree, kept = shapely.STRtree([part for _, part in parts]), {name: [] for name in areas}  # type: ignore[var-annotated]
    for name, part in parts:
        near = (parts[other] for other in tree.query(part, "intersects"))
        inner = [
            other
            for label, other in near
            if label != name and part.area > other.area < part.intersection(other).area / _INSIDE
        ]
        kept[name].append(part.difference(shapely.union_all(inner)))
    return {name: shapely.union_all(own) for name, own in kept.items()}


def label_tiles(boxes: np.ndarray, areas: dict[str, shapely.Geometry]) -> np.ndarray:
    """Empty for a tile that is not plainly in one class."""
    if not areas:
        return np.full(len(boxes), "")
    shares = np.array([share_inside(boxes, area) for area in without_nested(areas).values()])
    top = shares.max(axis=0)
    plain = (top >= _INSIDE) & (shares.sum(axis=0) - top <= _OTHERS)
    return np.where(plain, np.array(list(areas))[shares.argmax(axis=0)], "")
