"""One bounded stream across slides: finding tissue, decoding and the consumer's work overlap."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from coverslip.errors import FileError
from coverslip.slides.grid import Grid, Tiling
from coverslip.stream.plan import Plan, SlideJob, plan_slide
from coverslip.threads import available_cores, ordered_map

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
    damaged: int


@dataclass(frozen=True)
class SlideStream(Generic[Output]):
    plan: Plan
    batches: Iterator[Batch[Output]]
    """Raises `FileError` if the slide fails midway. Use it up before taking the next slide."""


@dataclass(frozen=True)
class Failure:
    job: SlideJob
    error: FileError


def _attempt(job: SlideJob, step: Callable[[], Output]) -> Output | Failure:
    try:
        return step()
    except FileError as error:
        return Failure(job, error)
    except Exception as error:  # a decoder's surprise costs one slide, not the cohort
        message = f"{job.path}: cannot be read ({type(error).__name__}: {error}). Export it again."
        return Failure(job, FileError(message))


def stream_slides(
    jobs: Iterable[SlideJob],
    consume: Callable[[SlideJob, Tiling, np.ndarray], Output],
    batch_size: int,
    workers: int,
) -> Iterator[SlideStream[Output] | Failure]:
    """Yield each slide in order, with `consume` applied to its batches in the worker threads."""

    def tasks() -> Iterator[Plan | Failure | tuple[Plan, Tiling, Grid] | None]:
        planners = min(workers, 4)
        plans = ordered_map(lambda j: _attempt(j, lambda: plan_slide(j)), jobs, planners, planners)
        for plan in plans:
            yield plan
            if isinstance(plan, Plan):
                yield from ((plan, *piece) for piece in plan.pieces(batch_size))
                yield None

    def work(task: Plan | Failure | tuple[Plan, Tiling, Grid] | None) -> object:
        if not isinstance(task, tuple):
            return task
        plan, tiling, grid = task
        cut = _attempt(plan.job, lambda: plan.cutter.cut(grid))
        if isinstance(cut, Failure):
            return cut
        pixels, sound = cut
        pixels = pixels if sound.all() else pixels[sound]
        output = consume(plan.job, tiling, pixels) if len(pixels) else None
        return Batch(tiling, grid.coords[sound], output, int((~sound).sum()))

    results = ordered_map(work, tasks(), workers, ahead=2 * workers + 2)
    for start in results:
        if isinstance(start, Failure):
            yield start
        elif isinstance(start, Plan):
            with start.cutter.slide:
                own = iter(results.__next__, None)
                yield SlideStream(start, _checked(start, own))
                for _ in own:
                    pass


def _checked(plan: Plan, results: Iterator[object]) -> Iterator[Batch]:
    damaged = dict.fromkeys(plan.grids, 0)
    for result in results:
        if isinstance(result, Failure):
            raise result.error
        assert isinstance(result, Batch)
        damaged[result.tiling] += result.damaged
        if damaged[result.tiling] > MAX_DAMAGED_SHARE * len(plan.grids[result.tiling].cells):
            raise FileError(
                f"{plan.job.path}: over {MAX_DAMAGED_SHARE:.0%} of its tissue tiles cannot be "
                "decoded. Copy or export it again."
            )
        yield result


def read_tiles(
    slide: str | Path,
    *,
    tile_px: int = 256,
    mpp: float = 0.5,
    slide_mpp: float | None = None,
    batch_size: int = 32,
    workers: int | None = None,
) -> Iterator[Tiles]:
    """Find a slide's tissue and yield its tiles in batches, exactly as the encoders get them."""
    job = SlideJob(Path(slide).stem, Path(slide), slide_mpp, (Tiling(tile_px, mpp),))
    for item in stream_slides([job], lambda *a: a[2], batch_size, workers or available_cores()):
        if isinstance(item, Failure):
            raise item.error
        yield from (Tiles(b.output, b.coords) for b in item.batches if b.output is not None)
