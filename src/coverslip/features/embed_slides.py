"""Slides to feature files, doing only what is missing or stale."""

import logging
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from coverslip.errors import FileError, count, some
from coverslip.features.encoding import Encoding, encoding
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.settings import Settings
from coverslip.slides.grid import SCALE_TOLERANCE, Tiling
from coverslip.slides.preview import write_preview
from coverslip.store.atomic import atomic
from coverslip.store.features import append_rows, create_features, stored_attributes
from coverslip.store.keys import key_of
from coverslip.stream.plan import SlideJob
from coverslip.stream.tiles import Failure, SlideStream, stream_slides

log = logging.getLogger("coverslip")


class _Shelf:
    """One recipe's folder in the store."""

    def __init__(self, recipe: Recipe, store: Path, survey: Survey, samples: list[str]) -> None:
        self.recipe, self.folder = recipe, store / recipe.folder_name
        self.keys = {s: key_of(recipe.key, survey.contents[s], survey.scales[s]) for s in samples}
        self.ready = {}
        for sample in samples:
            attrs = stored_attributes(self.path(sample))
            if attrs.get("key") == self.keys[sample]:
                self.ready[sample] = attrs
        if len(self.ready) < len(samples):
            self._adopt_renamed()

    def path(self, sample: str) -> Path:
        return self.folder / f"{sample}.h5"

    def _adopt_renamed(self) -> None:
        named = set(map(self.path, self.keys))
        strays = [path for path in self.folder.rglob("*.h5") if path not in named]
        by_key = {stored_attributes(path).get("key"): path for path in strays}
        for sample, key in self.keys.items():
            if sample not in self.ready and key in by_key:
                with atomic(self.path(sample)) as partial:
                    shutil.copyfile(by_key[key], partial)
                self.ready[sample] = stored_attributes(self.path(sample))


def embed_slides(
    survey: Survey, samples: list[str], recipes: list[Recipe], settings: Settings, ledger: Ledger
) -> list[FeatureSet]:
    shelves = [_Shelf(recipe, settings.store_folder, survey, samples) for recipe in recipes]
    lacking = {s: [shelf for shelf in shelves if s not in shelf.ready] for s in samples}
    lacking = {sample: missing for sample, missing in lacking.items() if missing}
    if reused := len(samples) - len(lacking):
        log.info("Reusing the stored features of %s.", count(reused, "slide"))
    if lacking:
        needed = [shelf.recipe for shelf in shelves if len(shelf.ready) < len(samples)]
        with encoding(needed, settings, len(lacking)) as job:
            _fill(lacking, survey, job, ledger)
    for shelf in shelves:
        _note_compromises(shelf, ledger)
    return [FeatureSet(s.recipe.facts, {name: s.path(name) for name in s.ready}) for s in shelves]


def _fill(lacking: dict[str, list[_Shelf]], survey: Survey, job: Encoding, ledger: Ledger) -> None:
    def slide_job(sample: str) -> SlideJob:
        tilings = sorted({shelf.recipe.tiling for shelf in lacking[sample] if shelf.recipe.tiling})
        path = survey.source.samples[sample].path
        return SlideJob(sample, path, survey.scales[sample], tuple(tilings))

    def encode(slide: SlideJob, tiling: Tiling, pixels: np.ndarray) -> dict[str, np.ndarray]:
        recipes = [shelf.recipe for shelf in lacking[slide.sample]]
        return job.encode(pixels, [recipe for recipe in recipes if recipe.tiling == tiling])

    for item in stream_slides(map(slide_job, lacking), encode, job.batch_size, job.workers):
        if isinstance(item, Failure):
            job.progress.expect(0)
            ledger.fail(item.job.sample, item.error)
            continue
        job.progress.expect(sum(len(grid.cells) for grid in item.plan.grids.values()))
        try:
            _write(item, lacking[item.plan.job.sample], job)
        except FileError as error:
            ledger.fail(item.plan.job.sample, error, "embed")


def _write(
    stream: SlideStream[dict[str, np.ndarray]], shelves: list[_Shelf], job: Encoding
) -> None:
    plan, sample = stream.plan, stream.plan.job.sample
    with ExitStack() as stack:
        files = {
            shelf.recipe.key: stack.enter_context(
                create_features(shelf.path(sample), shelf.recipe.facts)
            )
            for shelf in shelves
        }
        damaged = dict.fromkeys(plan.grids, 0)
        for batch in stream.batches:
            for key, features in (batch.output or {}).items():
                if not np.isfinite(features).all():
                    raise FileError(f"{plan.job.path}: the encoder gave NaN or infinity for it.")
                append_rows(files[key], "features", features)
                append_rows(files[key], "coords", batch.coords)
            damaged[batch.tiling] += batch.damaged
            job.progress.advance(len(batch.coords) + batch.damaged)
        for shelf in shelves:
            assert shelf.recipe.tiling
            file, grid = files[shelf.recipe.key], plan.grids[shelf.recipe.tiling]
            write_preview(file, plan.overview, plan.tissue)
            file.attrs.update(
                key=shelf.keys[sample],
                tile_px=grid.tile_px,
                mpp=grid.span0_px * plan.slide_mpp / grid.tile_px,
                tile_px_level0=round(grid.span0_px),
                slide_mpp=plan.slide_mpp,
                precision=job.precision(shelf.recipe),
                damaged_tiles=damaged[shelf.recipe.tiling],
            )
    for shelf in shelves:
        shelf.ready[sample] = stored_attributes(shelf.path(sample))


def _note_compromises(shelf: _Shelf, ledger: Ledger) -> None:
    files = sorted(shelf.ready.items())
    coarse = [s for s, attrs in files if attrs["slide_mpp"] > attrs["mpp"] * (1 + SCALE_TOLERANCE)]
    if coarse:
        ledger.rule(f"Scanned coarser than the tiles' scale, and so enlarged: {some(coarse)}.")
    if damaged := [
        f"{s} ({attrs['damaged_tiles']})" for s, attrs in files if attrs["damaged_tiles"]
    ]:
        ledger.rule(f"Tiles that could not be decoded were dropped: {some(damaged)}.")
