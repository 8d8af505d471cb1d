"""Patches to shards of features, doing only what is missing or stale."""

import logging
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from coverslip.errors import FileError, count, some
from coverslip.features.encoding import Encoding, encoding
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe, folder_name
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.settings.sources import Settings
from coverslip.slides.flat_images import read_patch
from coverslip.store.features import read_features, stored_attributes
from coverslip.store.locks import lock_for
from coverslip.store.shards import SHARD_PATTERN, add_shard, index_shards
from coverslip.threads import ordered_map

log = logging.getLogger("coverslip")

_SHARD_ROWS = 2048  # at most this much work is lost to an interruption

Encoded = tuple[str, np.ndarray | FileError]


class _Shelf:
    """One recipe's folder in the store. A patch is looked up by its content, not its name."""

    def __init__(self, recipe: Recipe, store: Path, contents: dict[str, str]) -> None:
        self.recipe, self.folder, self.contents = (
            recipe,
            store / folder_name(recipe.facts),
            contents,
        )
        shards = {path: stored_attributes(path) for path in self.folder.glob(SHARD_PATTERN)}
        index = index_shards(path for path in shards if shards[path])
        by_content = {row.content: row for row in index.values()}
        rows = {sample: by_content[key] for sample, key in contents.items() if key in by_content}
        stored = {path: read_features(path).features for path in {r.path for r in rows.values()}}
        self.vectors = {sample: stored[row.path][row.row] for sample, row in rows.items()}
        # Renamed patches get rows of their own, so that the folder can serve as a source.
        self.unsaved = [s for s in rows if s not in index or index[s].content != contents[s]]
        if self.unsaved:
            self.save(shards[rows[self.unsaved[0]].path]["precision"])

    def add(self, sample: str, vector: np.ndarray, precision: str) -> None:
        self.vectors[sample] = vector
        self.unsaved.append(sample)
        if len(self.unsaved) == _SHARD_ROWS:
            self.save(precision)

    def save(self, precision: str) -> None:
        if self.unsaved:
            contents = [self.contents[sample] for sample in self.unsaved]
            features = np.stack([self.vectors[sample] for sample in self.unsaved])
            add_shard(self.folder, self.recipe.facts, self.unsaved, contents, features, precision)
        self.unsaved = []


def embed_patches(
    survey: Survey, samples: list[str], recipes: list[Recipe], settings: Settings, ledger: Ledger
) -> list[FeatureSet]:
    # Shards are numbered in order, so a second job waits, and then finds the work done.
    with lock_for(settings.store_folder, "patches"):
        return _embed(survey, samples, recipes, settings, ledger)


def _embed(
    survey: Survey, samples: list[str], recipes: list[Recipe], settings: Settings, ledger: Ledger
) -> list[FeatureSet]:
    contents = {sample: survey.contents[sample] for sample in samples}
    shelves = [_Shelf(recipe, settings.store_folder, contents) for recipe in recipes]
    if reused := len(set(samples).intersection(*(shelf.vectors for shelf in shelves))):
        log.info("Reusing the stored features of %s.", count(reused, "patch"))
    # One encoder at a time: patches are quick to read again, and many networks would not fit.
    for shelf in shelves:
        if lacking := [sample for sample in samples if sample not in shelf.vectors]:
            with encoding([shelf.recipe], settings, len(lacking), len(lacking)) as job:
                job.progress.expect(len(lacking), len(lacking))
                for sample, vector in _encode(lacking, shelf.recipe, survey, job, ledger):
                    job.progress.advance(1)
                    if isinstance(vector, FileError):
                        ledger.fail(sample, vector)
                    else:
                        shelf.add(sample, vector, job.precision(shelf.recipe))
                shelf.save(job.precision(shelf.recipe))
        samples = [sample for sample in samples if sample in shelf.vectors]
    return [FeatureSet(shelf.recipe.facts, vectors=shelf.vectors) for shelf in shelves]


def _encode(
    samples: list[str], recipe: Recipe, survey: Survey, job: Encoding, ledger: Ledger
) -> Iterator[Encoded]:
    def work(batch: list[str]) -> tuple[list[Encoded], list[str]]:
        results: list[Encoded] = []
        images = {}
        for sample in batch:
            try:
                path = survey.source.samples[sample].path
                with job.spent.on("reading"), job.spent.on("disk", idle_only=True):
                    images[sample] = read_patch(path, icc=recipe.reading.icc)
            except FileError as error:
                results.append((sample, error))
        maps = {name: recipe.stain.fit(image) for name, image in images.items() if recipe.stain}
        for _, alike in groupby(images, lambda name: images[name].shape):
            names = list(alike)
            pixels = np.stack([images[name] for name in names])
            features = job.encode(pixels, [recipe], list(map(maps.get, names)))[recipe.key]
            results += zip(names, features, strict=True)
        return results, [name for name, own in maps.items() if own is None]

    plain, size = [], job.batch_size
    batches = (samples[start : start + size] for start in range(0, len(samples), size))
    for results, unmeasured in ordered_map(work, batches, job.workers):
        yield from results
        plain += unmeasured
    if plain:
        ledger.say(f"Too little stain to measure, so not normalised: {some(plain)}.")
