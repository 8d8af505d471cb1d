"""From a slide's file to the tiles that will be cut from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverslip.errors import FileError, NoTissueError
from coverslip.slides.cutter import Cutter
from coverslip.slides.formats import open_slide, resolve_mpp
from coverslip.slides.grid import Grid, Tiling, plan_grid
from coverslip.slides.overview import Overview, read_overview
from coverslip.slides.tissue import find_tissue, tiles_on_tissue


@dataclass(frozen=True)
class SlideJob:
    sample: str
    path: Path
    mpp: float | None
    """Used where the file states no scale."""
    tilings: tuple[Tiling, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    job: SlideJob
    slide_mpp: float
    overview: Overview
    tissue: np.ndarray
    grids: dict[Tiling, Grid]
    cutter: Cutter

    def pieces(self, size: int) -> Iterator[tuple[Tiling, Grid]]:
        """Batches of all tilings from the top down, so that they share their decoded chunks."""
        starts: Iterable[tuple[float, int, Tiling]] = sorted(
            (grid.cells[start, 1] * grid.span0_px, start, tiling)
            for tiling, grid in self.grids.items()
            for start in range(0, len(grid.cells), size)
        )
        for _, start, tiling in starts:
            yield tiling, self.grids[tiling].select(slice(start, start + size))


def plan_slide(job: SlideJob) -> Plan:
    """Open a slide and find its tiles. The slide stays open, in the plan's cutter."""
    slide = open_slide(job.path)
    try:
        mpp = resolve_mpp(slide, job.mpp)
        grids = {tiling: plan_grid(slide, mpp, tiling) for tiling in job.tilings}
        overview = read_overview(slide, mpp)
        if overview.damaged.mean() > 0.5:
            raise FileError(f"{job.path}: most of it cannot be decoded. Copy or export it again.")
        tissue = find_tissue(overview.rgb, overview.mpp)
        # Damage may hide tissue, so its tiles are tried, and counted if they fail.
        wanted = tissue | overview.damaged
        grids = {tiling: tiles_on_tissue(grid, overview, wanted) for tiling, grid in grids.items()}
        if not all(len(grid.cells) for grid in grids.values()):
            raise NoTissueError(
                f"{job.path}: no tissue found; the slide looks blank. Check the scan."
            )
        return Plan(job, mpp, overview, tissue, grids, Cutter(slide, list(grids.values())))
    except BaseException:
        slide.close()
        raise
