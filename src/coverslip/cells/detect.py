"""One slide's nuclei, found beside the network and written as they come."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from coverslip.cells.blocks import Cell, find_nuclei, in_blocks
from coverslip.cells.model import NucleiCard
from coverslip.progress import Progress
from coverslip.slides.grid import Cutting, Tiling
from coverslip.slides.preview import write_preview
from coverslip.store.cells import create_cells, preview_path
from coverslip.store.features import create_features
from coverslip.stream.tiles import SlideStream
from coverslip.threads import ordered_map

METHOD = 1
"""Part of every file's key: raise it when a change could alter the nuclei."""


def tiling_for(card: NucleiCard) -> tuple[Tiling, Cutting]:
    """Any tile with tissue counts, and a model for 40x may enlarge a scan at 20x."""
    return Tiling(card.core_px, card.mpp), Cutting(card.margin_px, 0.01, 2.2)


def write_nuclei(
    stream: SlideStream[np.ndarray],
    card: NucleiCard,
    facts: dict[str, Any],
    folder: Path,
    progress: Progress,
    workers: int,
) -> None:
    plan, ((tiling, grid),) = stream.plan, stream.plan.grids.items()
    slide, scale = plan.cutter.slide, grid.span0_px / grid.tile_px
    progress.expect(len(grid.cells))

    def tiles() -> Iterator[tuple[Cell, np.ndarray]]:
        for batch in stream:
            cells = np.rint(batch.coords / grid.span0_px).astype(int).tolist()
            yield from zip(
                map(tuple, cells), () if batch.output is None else batch.output, strict=True
            )
            progress.advance(len(cells) + batch.dropped.total())

    def rows(block: Any) -> dict[str, np.ndarray]:
        found = find_nuclei(block, card.rules)
        (x, y), nuclei = found.nuclei.xy.T * scale, found.nuclei
        rings = shapely.linearrings(found.points * scale, indices=found.owners)
        return {
            "x": x,
            "y": y,
            "class": np.array(card.classes, object)[nuclei.classes],
            "probability": nuclei.probabilities.astype(np.float32),
            "area_um2": (nuclei.areas * (scale * plan.job.mpp) ** 2).astype(np.float32),
            "outline": shapely.to_wkb(shapely.polygons(rings)) if len(x) else np.empty(0, object),
        }

    base, path = slide.levels[0], folder / f"{plan.job.sample}.parquet"
    place = {"size_px": [base.width, base.height], "origin_px": list(slide.bounds[:2])}
    facts = facts | place | {"mpp": plan.job.mpp, "classes": card.classes}
    with create_cells(path, facts) as append:
        for columns in ordered_map(rows, in_blocks(tiles()), max(workers // 2, 1)):
            append(columns)
        with create_features(preview_path(path), {"encoder": facts["model"]}) as file:
            write_preview(file, preview := stream.preview(tiling))
            file.attrs["tiles"] = preview.tiles
