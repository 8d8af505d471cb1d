"""Patches to shards of features, doing only what is missing or stale."""

import logging
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coverslip.cohort.sources import Sample
from coverslip.errors import FileError, count, some
from coverslip.features.encoding import Encoding
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe, folder_name
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.progress import Progress, Stopwatch
from coverslip.runtime.crew import Crew
from coverslip.slides.flat_images import read_patch
from coverslip.store.features import read_features, stored_attributes
from coverslip.store.keys import key_of
from coverslip.store.locks import lock_for
from coverslip.store.shards import SHARD_PATTERN, add_shard, index_shards

log = logging.getLogger("coverslip")

_SHARD_ROWS = 2048  # at most this much work is lost to an interruption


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
    survey: Survey,
    samples: list[str],
    recipes: list[Recipe],
    store: Path,
    crew: Crew,
    ledger: Ledger,
) -> list[FeatureSet]:
    # A second job on the same patches waits, and then finds the work done.
    with lock_for(store, key_of(samples)):
        contents = {sample: survey.contents[sample] for sample in samples}
        shelves = [_Shelf(recipe, store, contents) for recipe in recipes]
        if reused := len(set(samples).intersection(*(shelf.vectors for shelf in shelves))):
            log.info("Reusing the stored features of %s.", count(reused, "patch"))
        # One encoder at a time: patches are quick to read again, and many networks would not fit.
        for shelf in shelves:
            if lacking := [survey.source.samples[s] for s in samples if s not in shelf.vectors]:
                _fill(shelf, lacking, crew, ledger)
            samples = [sample for sample in samples if sample in shelf.vectors]
    return [FeatureSet(shelf.recipe.facts, vectors=shelf.vectors) for shelf in shelves]


class _Batch(NamedTuple):
    vectors: list[tuple[str, np.ndarray | FileError]]
    unmeasured: list[str]
    """Those with too little stain to normalise."""
    precision: str
    seconds: dict[str, float]


def _fill(shelf: _Shelf, samples: list[Sample], crew: Crew, ledger: Ledger) -> None:
    setup = partial(Encoding, [shelf.recipe], len(samples), count(len(samples), "file"))
    size, progress, plain = crew.batch_size, Progress(len(samples)), []
    progress.expect(len(samples), len(samples))
    batches = (samples[start : start + size] for start in range(0, len(samples), size))
    for batch in crew.map(setup, _encode, batches):
        progress.advance(len(batch.vectors))
        progress.spent.add(batch.seconds)
        plain += batch.unmeasured
        for sample, vector in batch.vectors:
            if isinstance(vector, FileError):
                ledger.fail(sample, vector)
            else:
                shelf.add(sample, vector, batch.precision)
    shelf.save(batch.precision)
    ledger.worked("Embedded", progress)
    if plain:
        ledger.say(f"Too little stain to measure, so not normalised: {some(plain)}.")


def _encode(encoding: Encoding, samples: list[Sample]) -> _Batch:
    (recipe,), spent, images = encoding.recipes, Stopwatch(), {}
    results: list[tuple[str, np.ndarray | FileError]] = []
    for sample in samples:
        try:
            with spent.on("reading"), spent.on("disk", idle_only=True):
                images[sample.id] = read_patch(sample.path, icc=recipe.reading.icc)
        except FileError as error:
            results.append((sample.id, error))
    with spent.on("network"):
        maps = {name: recipe.stain.fit(image) for name, image in images.items() if recipe.stain}
        for _, alike in groupby(images, lambda name: images[name].shape):
            names = list(alike)
            pixels = np.stack([images[name] for name in names])
            features = encoding.encode(pixels, [recipe], list(map(maps.get, names)))[recipe.key]
            results += zip(names, features, strict=True)
    unmeasured = [name for name, own in maps.items() if own is None]
    return _Batch(results, unmeasured, encoding.precision(recipe), spent.seconds)
