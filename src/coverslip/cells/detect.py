"""One slide's nuclei, found beside the network and written as they come."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from coverslip.cells.blocks import Cell, find_nuclei, in_blocks
from coverslip.cells.model import Mapper, NucleiCard, NucleiModel
from coverslip.runtime.seat import Seat
from coverslip.slides.grid import Cutting, Tiling
from coverslip.slides.preview import write_preview
from coverslip.store.cells import cell_facts, create_cells, preview_path
from coverslip.store.features import create_features
from coverslip.stream.plan import Plan, SlideJob
from coverslip.stream.tiles import SlideStream
from coverslip.threads import ordered_map

METHOD = 1
"""Part of every file's key: raise it when a change could alter the nuclei."""


def tiling_for(card: NucleiCard) -> tuple[Tiling, Cutting]:
    """Any tile with tissue counts, and a model for 40x may enlarge a scan at 20x."""
    return Tiling(card.core_px, card.mpp), Cutting(card.margin_px, 0.01, 2.2)


def _write_nuclei(
    stream: SlideStream[np.ndarray],
    card: NucleiCard,
    facts: dict[str, Any],
    folder: Path,
    workers: int,
) -> None:
    plan, ((tiling, grid),) = stream.plan, stream.plan.grids.items()
    slide, scale = plan.cutter.slide, grid.span0_px / grid.tile_px

    def tiles() -> Iterator[tuple[Cell, np.ndarray]]:
        for batch in stream:
            cells = np.rint(batch.coords / grid.span0_px).astype(int).tolist()
            yield from zip(
                map(tuple, cells), () if batch.output is None else batch.output, strict=True
            )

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


def is_found(folder: Path, sample: str, recipe: str, slide: str) -> bool:
    stored = cell_facts(folder / f"{sample}.parquet")
    return (stored.get("recipe"), stored.get("slide")) == (recipe, slide)


class Detector:
    """The network on each of a process's devices, and where its nuclei go."""

    def __init__(
        self, model: NucleiModel, views: int, tiles: float, recipe: str, folder: Path, seat: Seat
    ) -> None:
        self.seat, self._model, self._recipe, self._folder = seat, model, recipe, folder
        self._mappers = {own: Mapper.tuned(model, views, own, tiles) for own in seat.devices}
        self.batch_size = min(mapper.batch_size for mapper in self._mappers.values())

    def remaining(self, job: SlideJob) -> SlideJob | None:
        return None if is_found(self._folder, job.sample, self._recipe, job.key) else job

    def consume(self, plan: Plan, tiling: Tiling, pixels: np.ndarray) -> np.ndarray:
        with self.seat.device() as device:
            return self._mappers[device](pixels)

    def write(self, stream: SlideStream[np.ndarray]) -> None:
        facts = {"model": self._model.name, "recipe": self._recipe, "slide": stream.plan.job.key}
        _write_nuclei(stream, self._model.card, facts, self._folder, self.seat.workers)
