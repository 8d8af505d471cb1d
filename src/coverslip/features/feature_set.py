"""One encoder's features for a cohort, held in memory as far as they fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from coverslip.store.features import Features, read_features
from coverslip.store.foreign import read_places, read_rows

_WORTH_PICKING = 4  # with more than one row in this many, reading them all is quicker


@dataclass
class FeatureSet:
    recipe: dict[str, Any]
    files: dict[str, Path] = field(default_factory=dict)
    """Samples that have a file of their own."""
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    """Samples that are a single vector from a shared file."""
    read: Callable[[Path], Features] = read_features
    tile_files: dict[str, Path] | None = None
    """For a slide encoder: the files of the tiles behind its vectors."""
    contents: dict[str, str] = field(default_factory=dict)
    """Where the source is feature files: a key for each sample's content."""

    keys: dict[str, str] = field(default_factory=dict)
    """Where they are from a store: the key that each file must still have."""
    memory_gb: float | None = None
    """For the bags that are held. Default: half of what is free."""

    def __post_init__(self) -> None:
        self._means: dict[str, tuple[np.ndarray, int]] = {}
        self.release()

    def __getstate__(self) -> dict[str, Any]:
        """A worker on a cluster reads the bags itself."""
        return vars(self) | {"_held": {}}

    @property
    def name(self) -> str:
        return self.recipe["encoder"]

    @property
    def samples(self) -> set[str]:
        return {*self.files, *self.vectors}

    @property
    def preview_files(self) -> dict[str, Path]:
        return self.tile_files or self.files

    def bag(self, sample: str) -> np.ndarray:
        """(tiles, width), in the stored precision."""
        if sample in self.vectors:
            return self.vectors[sample][None]
        if sample in self._held:
            return self._held[sample]
        path, key = self.files[sample], self.keys.get(sample)
        bag = read_rows(path, (), key) if key else None
        return self.hold(sample, self.read(path).features if bag is None else bag)

    def places(self, sample: str) -> Features:
        """For its coordinates and attributes. The features may be left out."""
        path, key = self.files[sample], self.keys.get(sample)
        stored = read_places(path) if path.is_file() else None  # bags may be in memory alone
        return stored if stored and key in (None, stored.attrs.get("key")) else self.read(path)

    def rows(self, sample: str, rows: np.ndarray) -> np.ndarray:
        """Some tiles of a bag, without reading all of one that is not held."""
        held = sample in self._held or sample in self.vectors
        few = not held and _WORTH_PICKING * len(rows) < self.mean(sample)[1]
        picked = read_rows(self.files[sample], rows, self.keys.get(sample)) if few else None
        return self.bag(sample).take(rows, axis=0) if picked is None else picked

    def hold(self, sample: str, bag: np.ndarray) -> np.ndarray:
        if bag.nbytes <= self._room:
            self._held[sample] = bag
            self._room -= bag.nbytes
        return bag

    def mean(self, sample: str, bag: np.ndarray | None = None) -> tuple[np.ndarray, int]:
        """A sample's mean vector and its number of tiles. Its `bag` may be at hand."""
        if sample in self.vectors:
            return self.vectors[sample], 1
        if sample not in self._means:
            bag = self.bag(sample) if bag is None else bag
            self._means[sample] = bag.mean(axis=0, dtype=np.float64).astype(np.float32), len(bag)
        return self._means[sample]

    def release(self, share: float = 1) -> None:
        """`share` is this process's part of the machine."""
        self._held: dict[str, np.ndarray] = {}
        free = psutil.virtual_memory().available
        self._room = int(share * (1e9 * self.memory_gb if self.memory_gb else free / 2))
