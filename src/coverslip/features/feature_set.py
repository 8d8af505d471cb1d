"""One encoder's features for a cohort, held in memory as far as they fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from coverslip.store.features import Features, read_features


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

    def __post_init__(self) -> None:
        self._means: dict[str, tuple[np.ndarray, int]] = {}
        self.release()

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
        return self.hold(sample, self.read(self.files[sample]).features)

    def hold(self, sample: str, bag: np.ndarray) -> np.ndarray:
        if bag.nbytes <= self._room:
            self._held[sample] = bag
            self._room -= bag.nbytes
        return bag

    def mean(self, sample: str) -> tuple[np.ndarray, int]:
        """A sample's mean vector and its number of tiles."""
        if sample not in self._means:
            bag = self.bag(sample)
            self._means[sample] = bag.mean(axis=0, dtype=np.float64).astype(np.float32), len(bag)
        return self._means[sample]

    def release(self) -> None:
        self._held: dict[str, np.ndarray] = {}
        self._room = psutil.virtual_memory().available // 2
