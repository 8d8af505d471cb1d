"""Slides to feature files, doing only what is missing or stale."""

import logging
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.errors import CoverslipError, FileError, count, some
from coverslip.features.encoding import Encoding
from coverslip.features.feature_set import FeatureSet
from coverslip.features.passes import work_through
from coverslip.features.recipe import Recipe, folder_name
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.runtime.crew import Crew
from coverslip.runtime.seat import Seat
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
from coverslip.stream.plan import Plan, SlideJob
from coverslip.stream.tiles import SlideStream

log = logging.getLogger("coverslip")

_USUAL_TISSUE = 0.25  # of a slide's area
_NOTED = ("slide_mpp", "mpp", "stain_normalised", *(f"{why}_tiles" for why in DROP_REASONS))

Vectors = dict[str, np.ndarray]


def _file_in(folder: Path, sample: str) -> Path:
    return folder / f"{sample}.h5"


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
        return _file_in(self.folder, sample)

    def has(self, sample: str) -> bool:
        """Looks again each time, as another job may have written the file."""
        if sample not in self.ready:
            attrs = stored_attributes(self.path(sample), "key", *_NOTED)
            if attrs.get("key") == self.keys[sample]:
                self.ready[sample] = attrs
        return sample in self.ready

    def collect(self, samples: list[str], ledger: Ledger) -> None:
        """Those that were worked on. None may go missing without a reason."""
        failed = {own.sample for own in ledger.failures}
        lacking = [sample for sample in samples if sample not in failed and not self.has(sample)]
        if lacking:
            raise CoverslipError(
                f"{self.folder}: lacks {some(lacking)}, which were embedded. Another job replaced "
                "them, or the nodes do not share this folder. Give another --store."
            )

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

        return FeatureSet(self.recipe.facts, files, read=read, keys=self.keys)

    def _adopt_renamed(self, missing: list[str]) -> None:
        named = set(map(self.path, self.keys))
        strays = [path for path in self.folder.rglob("*.h5") if path not in named]
        by_key = {stored_attributes(path, "key").get("key"): path for path in strays}
        for sample in missing:
            if self.keys[sample] in by_key:
                with atomic(self.path(sample)) as partial:
                    shutil.copyfile(by_key[self.keys[sample]], partial)
                self.has(sample)


class _Embedder(Encoding):
    def __init__(
        self, store: Path, recipes: list[Recipe], tiles: float, what: str, seat: Seat
    ) -> None:
        super().__init__(recipes, tiles, what, seat)
        self._store = store
        self._lacking: dict[str, list[Recipe]] = {}

    def _path(self, recipe: Recipe, job: SlideJob) -> Path:
        return _file_in(self._store / folder_name(recipe.facts), job.sample)

    def remaining(self, job: SlideJob) -> SlideJob | None:
        lacking = self._lacking[job.sample] = [
            recipe
            for recipe in self.recipes
            if stored_attributes(self._path(recipe, job), "key").get("key")
            != key_of(recipe.key, job.key)
        ]
        tilings = tuple(own for own in job.tilings if any(r.tiling == own for r in lacking))
        return replace(job, tilings=tilings) if lacking else None

    def consume(self, plan: Plan, tiling: Tiling, pixels: np.ndarray) -> Vectors:
        recipes = [r for r in self._lacking[plan.job.sample] if r.tiling == tiling]
        if (stain := recipes[0].stain) and recipes[0].stain_by_tile:
            return self.encode(pixels, recipes, list(map(stain.fit, pixels)))
        return self.encode(pixels, recipes, [plan.calibrations.get(tiling)] * len(pixels))

    def write(self, stream: SlideStream[Vectors]) -> None:
        job = stream.plan.job
        recipes = self._lacking[job.sample]
        with ExitStack() as stack:
            files = {
                r.key: stack.enter_context(create_features(self._path(r, job), r.facts))
                for r in recipes
            }
            for batch in stream:
                for key, features in (batch.output or {}).items():
                    if not np.isfinite(features).all():
                        raise FileError(f"{job.path}: the encoder gave NaN or infinity for it.")
                    append_rows(files[key], "features", features)
                    append_rows(files[key], "coords", batch.coords)
            for recipe in recipes:
                assert recipe.tiling
                write_preview(files[recipe.key], stream.preview(recipe.tiling))
                files[recipe.key].attrs.update(self._attributes(stream.plan, recipe, recipe.tiling))

    def _attributes(self, plan: Plan, recipe: Recipe, tiling: Tiling) -> dict[str, Any]:
        grid, slide = plan.grids[tiling], plan.cutter.slide
        side_um = grid.span0_px * plan.job.mpp
        return {
            "key": key_of(recipe.key, plan.job.key),
            "field_of_view_um": side_um * recipe.encoder.seen_share,
            "tile_px": grid.tile_px,
            "mpp": side_um / grid.tile_px,
            "tile_px_level0": round(grid.span0_px),
            "origin_px": slide.bounds[:2],
            "slide_mpp": plan.job.mpp,
            "slide_size_px": (slide.levels[0].width, slide.levels[0].height),
            "precision": self.precision(recipe),
            "stain_normalised": plan.calibrations.get(tiling) is not None,
        }


def embed_slides(
    survey: Survey,
    samples: list[str],
    recipes: list[Recipe],
    store: Path,
    crew: Crew,
    ledger: Ledger,
) -> list[FeatureSet]:
    keys = {sample: survey.key(sample) for sample in samples}
    shelves = [_Shelf(recipe, store, keys) for recipe in recipes]
    waiting = [sample for sample in samples if any(sample not in s.ready for s in shelves)]
    if reused := len(samples) - len(waiting):
        log.info("Reusing the stored features of %s.", count(reused, "slide"))
    if waiting:
        needed = [shelf.recipe for shelf in shelves if len(shelf.ready) < len(samples)]
        area_um2 = sum(survey.slides[sample].area_um2 for sample in waiting)
        tiles = (
            _USUAL_TISSUE * area_um2 / max(s.tiling.tile_px * s.tiling.mpp for s in shelves) ** 2
        )
        setup = partial(_Embedder, store, needed, tiles, count(len(waiting), "file"))
        jobs = [survey.job_for(sample, needed) for sample in waiting]
        ledger.worked("Embedded", work_through(jobs, setup, store, survey, crew, ledger))
    for shelf in shelves:
        shelf.collect(waiting, ledger)
        _note_compromises(shelf, ledger)
    return [shelf.feature_set() for shelf in shelves]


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
