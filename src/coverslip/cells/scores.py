"""Immune cells around tumour cells. All distances are in microns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

REGIONS = ("whole", "front", "centre")
IEL, IEL_RADIUS_UM = "iel", 12.0
_CLEAR_OF_STROMA_UM, _ALONE_UM = 6, 10
_LINKED_UM, _AGGREGATE, _LYMPH_NODE = 12, 501, 5000
_FEWEST_IN_WINDOW, _FEWEST_WINDOWS = 50, 4
_GRID_UM, _MOST_GRID_CELLS, _GAP_UM = 10, 2048, 50


def _tree(xy: np.ndarray) -> KDTree:
    return KDTree(xy, balanced_tree=False, compact_nodes=False)


def _nearest(of: np.ndarray, to: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """Each distance, or infinity beyond `within`, and the place in `to`."""
    return _tree(to).query(of, distance_upper_bound=np.nextafter(within, np.inf))


def near_lines(xy: np.ndarray, lines: shapely.Geometry, within: float) -> np.ndarray:
    """Exactly. Points along the lines settle all but the few cells that are just at the limit."""
    spacing = within / 25
    points = shapely.get_coordinates(shapely.segmentize(lines, spacing))
    distances = _nearest(xy, points, within + spacing)[0]
    near, doubtful = (
        distances <= within,
        (distances > within) & (distances <= np.hypot(within, spacing)),
    )
    shapely.prepare(lines)
    near[doubtful] = shapely.dwithin(lines, shapely.points(xy[doubtful]), within)
    return near


@dataclass(frozen=True)
class Field:
    """One slide's cells."""

    xy: np.ndarray
    classes: pd.Categorical
    tumour: np.ndarray
    front: np.ndarray | None
    """Which of the tumour cells lie at the front. None without a border."""


def _overdispersion(counts: np.ndarray, sizes: np.ndarray) -> float:
    """The windows' coefficient of variation, less what counting so few cells would give."""
    if len(sizes) < _FEWEST_WINDOWS or not counts.sum():
        return np.nan
    scores = counts / sizes
    excess = scores.var(ddof=1) - np.mean(counts / sizes**2)
    return float(np.sqrt(max(excess, 0)) / scores.mean())


def score_field(
    field: Field, names: Sequence[str], radii: Sequence[float], window_um: float
) -> tuple[list[tuple], list[tuple]]:
    """Rows of (region, class, radius, count, tumour cells), and of (class, radius, windows, CV).

    A cell counts once however many tumour cells it is near, and for the front before the centre.
    """
    tumour, others = field.xy[field.tumour], ~field.tumour & field.classes.isin(names)
    xy, kinds = field.xy[others], field.classes[others].set_categories(names).codes
    distances, nearest = _nearest(xy, tumour, max(radii))
    sizes: dict[str, float] = {"whole": len(tumour), "front": np.nan, "centre": np.nan}
    to_front = np.full(len(xy), np.inf)
    if field.front is not None:
        close = np.isfinite(distances)
        to_front[close] = _nearest(xy[close], tumour[field.front], max(radii))[0]
        sizes |= {"front": field.front.sum(), "centre": (~field.front).sum()}
    corners = np.floor(tumour / window_um).astype(np.int64)
    window = np.unique((corners[:, 0] << 32) + corners[:, 1], return_inverse=True)[1]
    in_window = np.bincount(window)
    full, counts, spreads = in_window >= _FEWEST_IN_WINDOW, [], []
    for radius in radii:
        near, at_front = distances <= radius, to_front <= radius
        for region, rows in zip(REGIONS, (near, at_front, near & ~at_front), strict=True):
            found = np.bincount(kinds[rows], minlength=len(names)) + 0 * sizes[region]
            counts += [
                (region, n, radius, own, sizes[region]) for n, own in zip(names, found, strict=True)
            ]
        for number, name in enumerate(names):
            own = np.bincount(window[nearest[near & (kinds == number)]], minlength=len(full))
            spreads.append((name, radius, full.sum(), _overdispersion(own[full], in_window[full])))
    return counts, spreads


def densities(field: Field, names: Sequence[str], radii: Sequence[float]) -> dict[tuple, float]:
    """By region, class and radius: cells for each mm² of the tissue around a tumour cell.

    Scores favour the front, which also collects the stroma beside it. These do not: evenly
    scattered cells give the same in both regions, whatever the tissue's shape.
    """
    if not field.tumour.any():
        return {}
    corner, extent = field.xy.min(axis=0), np.ptp(field.xy, axis=0)
    step = max(_GRID_UM, extent.max() / _MOST_GRID_CELLS)
    (x, y), (width, height) = (
        ((field.xy - corner) / step).astype(int).T,
        (extent / step).astype(int) + 1,
    )
    place, kinds = y * width + x, field.classes.set_categories(names).codes + 1

    def raster(places: np.ndarray) -> np.ndarray:
        return (
            np.bincount(places, minlength=width * height).reshape(height, width).astype(np.float32)
        )

    def disc(radius_um: float) -> np.ndarray:
        side = 2 * round(radius_um / step) + 1
        return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))

    tissue = cv2.morphologyEx((raster(place) > 0).view(np.uint8), cv2.MORPH_CLOSE, disc(_GAP_UM))
    tumour = place[field.tumour]
    found: dict[tuple, float] = {}
    regions = {"whole": tumour}
    regions |= (
        {}
        if field.front is None
        else {"front": tumour[field.front], "centre": tumour[~field.front]}
    )
    for (region, own), radius in product(regions.items(), radii):
        if len(own):
            near = cv2.filter2D(
                raster(own), -1, disc(radius), borderType=cv2.BORDER_CONSTANT
            ).round()
            area_mm2 = near.sum(where=tissue > 0, dtype=float) * (step / 1000) ** 2
            counts = np.bincount(kinds, near.take(place), len(names) + 1)[1:]
            found |= {(region, n, radius): c / area_mm2 for n, c in zip(names, counts, strict=True)}
    return found


def intraepithelial(field: Field, lymphocytes: np.ndarray, stromal: np.ndarray) -> int:
    """Lone lymphocytes whose nearest other cell is a tumour cell, well clear of the stroma."""
    xy = field.xy[lymphocytes]
    gaps = _nearest(xy, field.xy[field.tumour], IEL_RADIUS_UM)[0]
    xy, gaps = xy[np.isfinite(gaps)], gaps[np.isfinite(gaps)]
    nearer = _nearest(xy, field.xy[~field.tumour & ~lymphocytes], IEL_RADIUS_UM)[0] < gaps
    # The stroma's territory starts halfway between its nucleus and the tumour's.
    clear = _nearest(xy, field.xy[stromal], 4 * IEL_RADIUS_UM)[0] - gaps > 2 * _CLEAR_OF_STROMA_UM
    inside = xy[clear & ~nearer]
    return len(inside) - len(np.unique(_tree(inside).query_pairs(_ALONE_UM, output_type="ndarray")))


def aggregates(lymphocytes: np.ndarray) -> dict[str, int]:
    pairs = _tree(lymphocytes).query_pairs(_LINKED_UM, output_type="ndarray")
    graph = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (len(lymphocytes),) * 2)
    sizes = np.bincount(connected_components(graph, directed=False)[1])
    nodes = int((sizes >= _LYMPH_NODE).sum())
    return {"lymphoid_aggregates": int((sizes >= _AGGREGATE).sum()) - nodes, "lymph_nodes": nodes}
