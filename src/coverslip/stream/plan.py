"""From a slide's file to the tiles that will be cut from it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.errors import FileError
from coverslip.progress import Stopwatch
from coverslip.settings.sources import MIN_FOCUS
from coverslip.slides.cutter import Cutter
from coverslip.slides.grid import FOR_ENCODERS, Cutting, Grid, Tiling, plan_grid
from coverslip.slides.opening import open_slide
from coverslip.slides.overview import read_overview
from coverslip.slides.preview import Preview, make_preview
from coverslip.slides.quality import TileFilter
from coverslip.slides.regions import Regions
from coverslip.slides.selection import choose_tiles
from coverslip.slides.slide import Slide
from coverslip.slides.tissue import find_tissue, is_dark_field

_SAMPLED_TILES = 24


class NoTissueError(FileError):
    stage = "tissue"

    def __init__(self, message: str, preview: Preview) -> None:
        super().__init__(message)
        self.preview = preview

    def __reduce__(self) -> tuple:
        return NoTissueError, (str(self), self.preview)


@dataclass(frozen=True)
class Reading:
    """How tiles are chosen and read, apart from their size."""

    icc: bool = False
    tissue: str = "detect"
    min_focus: float = MIN_FOCUS
    max_whitespace: float = 1.0

    @classmethod
    def of(cls, tissue: str, icc: bool = False) -> "Reading":
        """Glass and fat are smooth, so where all is wanted nothing counts as blurred."""
        return cls(icc, tissue, 0.0 if tissue == "all" else MIN_FOCUS)

    @property
    def filter(self) -> TileFilter:
        return TileFilter(self.min_focus, self.max_whitespace)


@dataclass(frozen=True)
class SlideJob:
    sample: str
    path: Path
    mpp: float
    tilings: tuple[Tiling, ...]
    reading: Reading = Reading()
    regions: Regions = field(default_factory=Regions)
    calibrate: Callable[[np.ndarray], Any] | None = None
    """Given a sample of the slide's tiles before any batch. Its result goes into the plan."""
    cutting: Cutting = FOR_ENCODERS
    key: str = ""
    """Of the slide's content, scale and regions."""


@dataclass(frozen=True, eq=False)
class Plan:
    job: SlideJob
    preview: Preview
    grids: dict[Tiling, Grid]
    cutter: Cutter
    calibrations: dict[Tiling, Any]
    spent: Stopwatch = field(default_factory=Stopwatch)

    def pieces(self, size: int) -> Iterator[tuple[Tiling, Grid]]:
        """Batches of all tilings from the top down, so that they share their decoded chunks."""
        starts: Iterable[tuple[float, int, Tiling]] = sorted(
            (grid.cells[start, 1] * grid.span0_px, start, tiling)
            for tiling, grid in self.grids.items()
            for start in range(0, len(grid.cells), size)
        )
        for _, start, tiling in starts:
            yield tiling, self.grids[tiling].select(slice(start, start + size))


def sample_tiles(slide: Slide, grid: Grid) -> np.ndarray:
    """Undamaged tiles from all over the tissue."""
    spaced = np.linspace(0, len(grid.cells) - 1, min(len(grid.cells), _SAMPLED_TILES))
    grid = grid.select(spaced.round().astype(int))
    tiles, sound = Cutter(slide, [grid]).cut(grid)
    return tiles[sound]


def _find_tiles(slide: Slide, job: SlideJob) -> tuple[dict[Tiling, Grid], Preview]:
    grids = {tiling: plan_grid(slide, job.mpp, tiling, job.cutting) for tiling in job.tilings}
    overview = read_overview(slide, job.mpp)
    if overview.damaged.mean() > 0.5:
        raise FileError(f"{job.path}: most of it cannot be decoded. Copy or export it again.")
    if is_dark_field(overview.rgb):
        raise FileError(
            f"{job.path}: its background is dark, as in a fluorescence image. "
            "Coverslip reads brightfield slides only; leave it out."
        )
    if job.reading.tissue == "all":
        tissue, ink = ~overview.damaged, np.zeros_like(overview.damaged)
    else:
        tissue, ink = find_tissue(overview.rgb, overview.mpp)
    keep, exclude = job.regions.masks(slide, overview)
    # Damage may hide tissue, so its tiles are tried, and counted if they fail.
    masks = tissue | overview.damaged, keep, exclude | ink, job.cutting.least_tissue
    grids = {tiling: choose_tiles(grid, overview, *masks) for tiling, grid in grids.items()}
    used = tissue & ~exclude & (True if keep is None else keep)
    preview = make_preview(overview, used, ink)
    if not all(len(grid.cells) for grid in grids.values()):
        if tissue.any() and job.regions.key():
            cause = "its regions leave no tile. They may be too small, or off the tissue."
        else:
            cause = "no tissue found. If it is not blank (cytology, say), pass --tissue all."
        raise NoTissueError(f"{job.path}: {cause}", preview)
    return grids, replace(preview, tiles=len(next(iter(grids.values())).cells))


def plan_slide(job: SlideJob) -> Plan:
    """Open a slide and find its tiles. The slide stays open, in the plan's cutter."""
    slide = open_slide(job.path, icc=job.reading.icc)
    try:
        grids, preview = _find_tiles(slide, job)
        calibrate = job.calibrate
        fitted = {t: calibrate(sample_tiles(slide, g)) for t, g in grids.items() if calibrate}
        return Plan(job, preview, grids, Cutter(slide, list(grids.values())), fitted)
    except BaseException:
        slide.close()
        raise
