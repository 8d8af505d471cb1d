"""Slides to feature files, doing only what is missing or stale."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, Timeout

from coverslip.errors import CoverslipError, FileError, count, some
from coverslip.features.encoding import Encoding, encoding
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe, folder_name
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.settings.sources import Settings
from coverslip.slides.grid import SCALE_TOLERANCE, Tiling
from coverslip.slides.preview import DROP_REASONS, write_preview
from coverslip.store.atomic import atomic
from coverslip.store.features import (
    Features,
    append_rows,
    create_features,
    read_features,
    stored_attributes,
)
from coverslip.store.keys import key_of
from coverslip.store.locks import lock_for
from coverslip.stream.plan import NoTissueError, Plan, SlideJob
from coverslip.stream.tiles import Failure, SlideStream, stream_slides

log = logging.getLogger("coverslip")

_USUAL_TISSUE = 0.25  # of a slide's area

Vectors = dict[str, np.ndarray]


class _Shelf:
    """One recipe's folder in the store."""

    def __init__(self, recipe: Recipe, store: Path, slide_keys: dict[str, str]) -> None:
        assert recipe.tiling
        self.recipe, self.tiling = recipe, recipe.tiling
        self.folder = store / folder_name(recipe.facts)
        self.keys = {sample: key_of(recipe.key, key) for sample, key in slide_keys.items()}
        self.ready: dict[str, dict[str, Any]] = {}
        if missing := [sample for sample in self.keys if not self.has(sample)]:
            self._adopt_renamed(missing)

    def path(self, sample: str) -> Path:
        return self.folder / f"{sample}.h5"

    def has(self, sample: str) -> bool:
        """Looks again each time, as another job may have written the file."""
        if sample not in self.ready:
            attrs = stored_attributes(self.path(sample))
            if attrs.get("key") == self.keys[sample]:
                self.ready[sample] = attrs
        return sample in self.ready

    def feature_set(self) -> FeatureSet:
        files = {sample: self.path(sample) for sample in sorted(self.ready)}
        keys = {path: self.keys[sample] for sample, path in files.items()}

        def read(path: Path) -> Features:
            stored = read_features(path)
            if stored.attrs["key"] != keys[path]:
                raise CoverslipError(
                    f"{path}: another job replaced it, from a different slide of that name or with "
                    "other regions. Give each its own --store, or run them in turn."
                )
            return stored

        return FeatureSet(self.recipe.facts, files, read=read)

    def _adopt_renamed(self, missing: list[str]) -> None:
        named = set(map(self.path, self.keys))
        strays = [path for path in self.folder.rglob("*.h5") if path not in named]
        by_key = {stored_attributes(path).get("key"): path for path in strays}
        for sample in missing:
            if self.keys[sample] in by_key:
                with atomic(self.path(sample)) as partial:
                    shutil.copyfile(by_key[self.keys[sample]], partial)
                self.has(sample)


def embed_slides(
    survey: Survey, samples: list[str], recipes: list[Recipe], settings: Settings, ledger: Ledger
) -> list[FeatureSet]:
    facts, store = survey.slides, settings.store_folder
    keys = {
        s: key_of(survey.contents[s], facts[s].scale.mpp, facts[s].regions.key()) for s in samples
    }
    shelves = [_Shelf(recipe, store, keys) for recipe in recipes]
    waiting = [sample for sample in samples if not all(shelf.has(sample) for shelf in shelves)]
    if reused := len(samples) - len(waiting):
        log.info("Reusing the stored features of %s.", count(reused, "slide"))
    if waiting:
        needed = [shelf.recipe for shelf in shelves if len(shelf.ready) < len(samples)]
        area_um2 = sum(facts[sample].area_um2 for sample in waiting)
        tiles = (
            _USUAL_TISSUE * area_um2 / max(s.tiling.tile_px * s.tiling.mpp for s in shelves) ** 2
        )
        with encoding(needed, settings, len(waiting), tiles) as job:
            while waiting := _Pass(shelves, survey, store, job).run(waiting, ledger):
                ledger.say("Waiting for slides that another job is embedding.")
                time.sleep(0.5)
    for shelf in shelves:
        _note_compromises(shelf, ledger)
    return [shelf.feature_set() for shelf in shelves]


class _Pass:
    """One stream over the slides that no other job holds."""

    def __init__(self, shelves: list[_Shelf], survey: Survey, store: Path, job: Encoding) -> None:
        self.shelves, self.survey, self.store, self.job = shelves, survey, store, job
        self._lacking: dict[str, list[_Shelf]] = {}
        self._locks: dict[str, BaseFileLock] = {}
        self._busy: list[str] = []

    def run(self, samples: list[str], ledger: Ledger) -> list[str]:
        """Return the samples that were busy."""
        job = self.job
        try:
            for item in stream_slides(
                self._claim(samples), self._encode, job.batch_size, job.workers
            ):
                sample = (item.job if isinstance(item, Failure) else item.plan.job).sample
                try:
                    if isinstance(item, Failure):
                        job.progress.expect(0)
                        raise item.error
                    self._write(item, self._lacking[sample])
                except FileError as error:
                    ledger.fail(sample, error)
                    if isinstance(error, NoTissueError):
                        self.survey.rejected[sample] = error.preview
                self._locks.pop(sample).release()
        finally:
            for lock in self._locks.values():
                lock.release()
        return self._busy

    def _claim(self, samples: list[str]) -> Iterator[SlideJob]:
        for sample in samples:
            lock = lock_for(self.store, sample)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                self._busy.append(sample)
                continue
            if lacking := [shelf for shelf in self.shelves if not shelf.has(sample)]:
                self._locks[sample], self._lacking[sample] = lock, lacking
                yield self.survey.job_for(sample, [shelf.recipe for shelf in lacking])
            else:
                self.job.progress.expect(0)
                lock.release()

    def _encode(self, plan: Plan, tiling: Tiling, pixels: np.ndarray) -> Vectors:
        recipes = [s.recipe for s in self._lacking[plan.job.sample] if s.tiling == tiling]
        return self.job.encode(pixels, recipes, [plan.calibrations.get(tiling)] * len(pixels))

    def _write(self, stream: SlideStream[Vectors], shelves: list[_Shelf]) -> None:
        plan, sample, job = stream.plan, stream.plan.job.sample, self.job
        job.progress.expect(sum(len(grid.cells) for grid in plan.grids.values()))
        with ExitStack() as stack:
            files = {
                s.recipe.key: stack.enter_context(create_features(s.path(sample), s.recipe.facts))
                for s in shelves
            }
            for batch in stream:
                for key, features in (batch.output or {}).items():
                    if not np.isfinite(features).all():
                        raise FileError(
                            f"{plan.job.path}: the encoder gave NaN or infinity for it."
                        )
                    append_rows(files[key], "features", features)
                    append_rows(files[key], "coords", batch.coords)
                job.progress.advance(len(batch.coords) + batch.dropped.total())
            for name, seconds in plan.cutter.spent.seconds.items():
                job.spent.add(name, seconds)
            for shelf in shelves:
                file, grid = files[shelf.recipe.key], plan.grids[shelf.tiling]
                write_preview(file, stream.preview(shelf.tiling))
                base = plan.cutter.slide.levels[0]
                side_um = grid.span0_px * plan.job.mpp
                file.attrs.update(
                    key=shelf.keys[sample],
                    field_of_view_um=side_um * shelf.recipe.encoder.seen_share,
                    tile_px=grid.tile_px,
                    mpp=side_um / grid.tile_px,
                    tile_px_level0=round(grid.span0_px),
                    origin_px=plan.cutter.slide.bounds[:2],
                    slide_mpp=plan.job.mpp,
                    slide_size_px=(base.width, base.height),
                    precision=job.precision(shelf.recipe),
                    stain_normalised=plan.calibrations.get(shelf.tiling) is not None,
                )
        for shelf in shelves:
            shelf.has(sample)


def _note_compromises(shelf: _Shelf, ledger: Ledger) -> None:
    files = sorted(shelf.ready.items())
    coarse = [s for s, attrs in files if attrs["slide_mpp"] > attrs["mpp"] * (1 + SCALE_TOLERANCE)]
    if coarse:
        ledger.rule(f"Scanned coarser than the tiles' scale, and so enlarged: {some(coarse)}.")
    for reason in DROP_REASONS:
        dropped = {sample: n for sample, attrs in files if (n := attrs[f"{reason}_tiles"])}
        if dropped:
            worst = (f"{s} ({dropped[s]:,})" for s in sorted(dropped, key=lambda s: -dropped[s]))
            ledger.rule(
                f"Dropped {count(sum(dropped.values()), reason + ' tile')}: {some(worst, 3)}."
            )
    if shelf.recipe.stain and (plain := [s for s, attrs in files if not attrs["stain_normalised"]]):
        ledger.rule(f"Too little stain to measure, so not normalised: {some(plain)}.")
