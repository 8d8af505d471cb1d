"""One bounded stream across slides: finding tissue, decoding and the consumer's work overlap."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from coverslip.errors import FileError
from coverslip.progress import Progress
from coverslip.slides.grid import Grid, Tiling
from coverslip.slides.opening import open_slide, resolve_scale
from coverslip.slides.preview import Preview
from coverslip.stream.plan import NoTissueError, Plan, SlideJob, plan_slide
from coverslip.threads import available_cores, ordered_map
from coverslip.urls import Url, is_url

MAX_DAMAGED_SHARE = 0.1

Output = TypeVar("Output")


class Tiles(NamedTuple):
    pixels: np.ndarray
    """(tiles, side, side, 3) uint8 RGB"""
    coords: np.ndarray
    """(tiles, 2): x and y of each top-left corner, in level-0 pixels"""


@dataclass(frozen=True)
class Batch(Generic[Output]):
    tiling: Tiling
    coords: np.ndarray
    output: Output | None
    """What the consumer made of the pixels. None when every tile was dropped."""
    dropped: Counter[str]


@dataclass(frozen=True)
class Failure:
    job: SlideJob
    error: FileError


@dataclass
class SlideStream(Generic[Output]):
    """One slide's batches. Use them up before taking the next slide."""

    plan: Plan
    _results: Iterator[Batch[Output] | Failure]
    progress: Progress | None = None
    _dropped: dict[Tiling, Counter[str]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Batch[Output]]:
        """Raises `FileError` if the slide fails midway, or if no tile passes."""
        path = self.plan.job.path
        for result in self._results:
            if isinstance(result, Failure):
                raise result.error
            dropped = self._dropped.setdefault(result.tiling, Counter())
            dropped += result.dropped
            tiles = len(self.plan.grids[result.tiling].cells)
            if dropped["damaged"] > MAX_DAMAGED_SHARE * tiles:
                raise FileError(
                    f"{path}: over {MAX_DAMAGED_SHARE:.0%} of its tissue tiles cannot be decoded. "
                    "Copy or export it again."
                )
            if dropped.total() == tiles:
                raise NoTissueError(
                    f"{path}: no usable tissue: {dropped['blurred']} of its {tiles} tiles are "
                    f"blurred and {dropped['white']} too white. Scan it again, or relax "
                    "--min-focus or --max-whitespace.",
                    self.preview(result.tiling),
                )
            yield result
            if self.progress:
                self.progress.advance(len(result.coords) + result.dropped.total())

    def preview(self, tiling: Tiling) -> Preview:
        """With the counts of the batches taken so far."""
        dropped = self._dropped[tiling]
        tiles = len(self.plan.grids[tiling].cells) - dropped.total()
        return replace(self.plan.preview, tiles=tiles, dropped=dict(dropped))


def attempt(job: SlideJob, step: Callable[[SlideJob], Output]) -> Output | Failure:
    try:
        return step(job)
    except Exception as error:
        return Failure(job, FileError.about(job.path, error))


def _good_tiles(plan: Plan, tiling: Tiling, grid: Grid) -> tuple[Tiles, Counter[str]]:
    pixels, kept = plan.cutter.cut(grid)
    dropped = Counter(damaged=int((~kept).sum()))
    for reason, rejected in plan.job.reading.filter.rejections(pixels, tiling.mpp).items():
        dropped[reason] = int((kept & rejected).sum())
        kept &= ~rejected
    return Tiles(pixels if kept.all() else pixels[kept], grid.coords[kept]), dropped


def stream_slides(
    jobs: Iterable[SlideJob],
    consume: Callable[[Plan, Tiling, np.ndarray], Output],
    batch_size: int,
    workers: int,
) -> Iterator[SlideStream[Output] | Failure]:
    """Yield each slide in order, with `consume` applied to its batches in the worker threads."""

    def tasks() -> Iterator[Plan | Failure | tuple[Plan, Tiling, Grid] | None]:
        planners = min(workers, 4)
        for plan in ordered_map(lambda job: attempt(job, plan_slide), jobs, planners, planners):
            yield plan
            if isinstance(plan, Plan):
                yield from ((plan, *piece) for piece in plan.pieces(batch_size))
                yield None  # the slide's end

    def work(task: Plan | Failure | tuple[Plan, Tiling, Grid] | None) -> Any:
        if not isinstance(task, tuple):
            return task
        plan, tiling, _ = task
        with plan.spent.on("reading"):
            read = attempt(plan.job, lambda _: _good_tiles(*task))
        if isinstance(read, Failure):
            return read
        (pixels, coords), dropped = read
        with plan.spent.on("network"):
            output = consume(plan, tiling, pixels) if len(pixels) else None
        return Batch(tiling, coords, output, dropped)

    results = ordered_map(work, tasks(), workers, ahead=2 * workers + 2)
    for start in results:
        if isinstance(start, Failure):
            yield start
            continue
        with start.cutter.slide:
            own = iter(results.__next__, None)
            yield SlideStream(start, own)
            for _ in own:
                pass


def read_tiles(
    slide: str | Path,
    *,
    tile_px: int = 256,
    mpp: float = 0.5,
    slide_mpp: float | None = None,
    batch_size: int = 32,
    workers: int | None = None,
) -> Iterator[Tiles]:
    """Find a slide's tissue and yield its tiles in batches, as the encoders get them by default."""
    with open_slide(path := Url(slide) if is_url(slide) else Path(slide), pixels=False) as opened:
        job = SlideJob(
            path.stem, path, resolve_scale(opened, slide_mpp).mpp, (Tiling(tile_px, mpp),)
        )
    for item in stream_slides([job], lambda *a: a[2], batch_size, workers or available_cores()):
        if isinstance(item, Failure):
            raise item.error
        yield from (Tiles(batch.output, batch.coords) for batch in item if batch.output is not None)
