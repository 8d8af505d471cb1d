"""Taking slides through a network: each once, whoever else shares the folder, here or on Ray."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import BaseFileLock, Timeout

from coverslip.errors import CoverslipError, FileError
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.progress import Progress
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import torch_threads
from coverslip.runtime.seat import Seat
from coverslip.slides.grid import Tiling
from coverslip.store.atomic import sweep
from coverslip.store.locks import lock_for
from coverslip.stream.plan import NoTissueError, Plan, SlideJob
from coverslip.stream.tiles import Failure, SlideStream, stream_slides
from coverslip.urls import Url


class Station(Protocol):
    """Loaded models, and what they make of a slide."""

    seat: Seat
    batch_size: int

    def remaining(self, job: SlideJob) -> SlideJob | None:
        """What is not stored yet. The slide's lock is held from here until it is written."""

    def consume(self, plan: Plan, tiling: Tiling, pixels: np.ndarray) -> Any: ...

    def write(self, stream: SlideStream) -> None: ...


@dataclass
class _Outcome:
    job: SlideJob
    busy: bool = False
    """Another job holds it."""
    error: FileError | None = None
    tiles: int = 0
    seconds: dict[str, float] = field(default_factory=dict)


def _stream(
    folder: Path, station: Station, jobs: Iterable[SlideJob], progress: Progress
) -> Iterator[_Outcome]:
    locks: dict[str, BaseFileLock] = {}
    busy = []

    def claimed() -> Iterator[SlideJob]:
        for job in jobs:
            try:
                (lock := lock_for(folder, job.sample)).acquire(blocking=False)
            except Timeout:
                busy.append(_Outcome(job, busy=True))
                continue
            locks[job.sample] = lock
            if rest := station.remaining(job):
                yield rest
            else:
                progress.expect(0)
                locks.pop(job.sample).release()

    try:
        workers = station.seat.workers
        for item in stream_slides(claimed(), station.consume, station.batch_size, workers):
            if isinstance(item, Failure):
                progress.expect(0)
                outcome = _Outcome(item.job, error=item.error)
            else:
                outcome = _write(station, item, progress)
            locks.pop(outcome.job.sample).release()
            yield outcome
    finally:
        for lock in locks.values():
            lock.release()
    yield from busy


def _write(station: Station, stream: SlideStream, progress: Progress) -> _Outcome:
    plan, stream.progress = stream.plan, progress
    outcome = _Outcome(plan.job, tiles=sum(len(grid.cells) for grid in plan.grids.values()))
    progress.expect(outcome.tiles)
    try:
        station.write(stream)
    except FileError as error:
        outcome.error = error
    outcome.seconds = dict(plan.spent.seconds, disk=plan.cutter.slide.waited_s)
    return outcome


def _one_slide(folder: Path, station: Station, job: SlideJob) -> _Outcome:
    if not isinstance(job.path, Url) and not job.path.parent.is_dir():
        raise CoverslipError(f"{job.path}: a worker cannot see its folder. Mount it on every node.")
    outcomes = list(_stream(folder, station, [job], Progress(1)))
    return outcomes[0] if outcomes else _Outcome(job)


def _on_cluster(
    folder: Path, team: Any, jobs: Iterable[SlideJob], progress: Progress
) -> Iterator[_Outcome]:
    def lost(job: SlideJob, error: Exception) -> _Outcome:
        return _Outcome(job, error=FileError(f"{job.path}: {error}"))

    for outcome in team.map(partial(_one_slide, folder), jobs, lost):
        if not outcome.busy:
            progress.expect(outcome.tiles)
            progress.advance(outcome.tiles)
        yield outcome


def work_through(
    jobs: list[SlideJob],
    setup: Callable[[Seat], Station],
    folder: Path,
    survey: Survey,
    crew: Crew,
    ledger: Ledger,
) -> Progress:
    """`folder` holds the results and their locks."""
    if crew.is_remote:
        # The next slide is fetched and its tissue found while this one keeps the worker busy.
        remote = isinstance(jobs[0].path, Url)
        team = crew.cluster.team(setup, lambda size: 2 if size.gpus or remote else 1)
        jobs = sorted(jobs, key=lambda job: -survey.slides[job.sample].area_um2)
        one_pass = partial(_on_cluster, folder, team)
    else:
        one_pass = partial(_stream, folder, setup(crew.seat))
    progress = Progress(len(jobs))
    with torch_threads(1):  # each worker thread is its own stream
        while jobs:
            outcomes, jobs = one_pass(jobs, progress), []
            for outcome in outcomes:
                progress.spent.add(outcome.seconds)
                jobs += [outcome.job] * outcome.busy
                if outcome.error:
                    ledger.fail(outcome.job.sample, outcome.error)
                if isinstance(outcome.error, NoTissueError):
                    survey.rejected[outcome.job.sample] = outcome.error.preview
            if jobs:
                ledger.say("Waiting for slides that another job is working on.")
                time.sleep(0.5)
    if crew.is_remote:
        sweep(folder)
    return progress
