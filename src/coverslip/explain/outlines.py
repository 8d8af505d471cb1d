"""Does the model look where the pathologist drew?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from coverslip.slides.geojson import to_geojson
from coverslip.slides.labelled_tiles import share_inside, tile_boxes
from coverslip.slides.regions import areas_by_class
from coverslip.stats.metrics import ranking_metrics
from coverslip.store.folder import OutputFolder

ALL_SLIDES, TOP_TILES = "(all)", 10
_INSIDE = 0.5


@dataclass(frozen=True)
class Outlines:
    files: dict[str, list[Path]]
    classes: Sequence[str]

    def _areas(self, sample: str, origin: Sequence[float]) -> list[tuple[str, shapely.Geometry]]:
        each = (areas_by_class(path, self.classes, tuple(origin)) for path in self.files[sample])
        return [pair for own in each for pair in own.items()]

    def area(self, sample: str, origin: Sequence[float]) -> shapely.Geometry | None:
        """None for a slide with no file. An empty one says that there was nothing to outline."""
        if sample not in self.files:
            return None
        return shapely.union_all([area for _, area in self._areas(sample, origin)])

    def save(self, sample: str, origin: Sequence[float], out: OutputFolder) -> str | None:
        """A copy for the viewer."""
        if sample not in self.files or not (areas := self._areas(sample, origin)):
            return None
        properties = [{"classification": {"name": label}} for label, _ in areas]
        shapes = np.array([area for _, area in areas])
        out.write(
            name := f"heatmaps/.outlines/{sample}.geojson", to_geojson(shapes, properties, origin)
        )
        return name


def _auroc(inside: np.ndarray, values: np.ndarray) -> float:
    if not len(inside):
        return np.nan
    return float(
        ranking_metrics(inside, values.astype(float), np.ones((1, len(inside))))["auroc"][0]
    )


def against_outlines(
    scores: pd.DataFrame, coords: np.ndarray, span0_px: float, area: shapely.Geometry
) -> list[dict[str, Any]]:
    """A tile that is partly inside, but less than half, is on neither side of the AUROC."""
    shares = share_inside(tile_boxes(coords, span0_px), area)
    inside, plain = shares >= _INSIDE, (shares >= _INSIDE) | (shares == 0)
    rows = []
    for name, values in ((str(name), own.to_numpy()) for name, own in scores.items()):
        top = np.argsort(-values, kind="stable")[: min(TOP_TILES, inside.sum())]
        rows.append(
            {"layer": name, "tiles": len(values), "inside": int(inside.sum())}
            | {"auroc": _auroc(inside[plain], values[plain])}
            | {"top_inside": inside[top].mean() if len(top) else np.nan}
            | {"judged": (inside[plain], values[plain])}
        )
    return rows


def overall(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Add a row for all slides: their mean, and the AUROC of all their tiles together."""
    totals = []
    for layer, own in pd.DataFrame(rows).groupby("layer") if rows else ():
        pooled = _auroc(*map(np.concatenate, zip(*own["judged"], strict=True)))
        means = own[["auroc", "top_inside"]].mean().to_dict()
        sums = own[["tiles", "inside"]].sum().to_dict()
        facts = {"pooled_auroc": pooled, "slides": own["auroc"].count()}
        totals.append({"sample": ALL_SLIDES, "patient": "", "layer": layer} | sums | means | facts)
    return pd.DataFrame(totals + rows).drop(columns="judged", errors="ignore")
