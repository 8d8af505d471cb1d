"""Every sample is a bag of vectors: a slide's tiles, a patient's slides, or one patch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverslip.features.feature_set import FeatureSet
from coverslip.store.features import Features


@dataclass(frozen=True)
class Bags:
    features: FeatureSet
    files: list[tuple[str, ...]]
    """The files that each bag joins, in order."""

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        parts = [self.features.bag(sample) for sample in self.files[index]]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def sample(self, index: int, most: int, rng: np.random.Generator) -> np.ndarray:
        """At most that many of a bag's tiles, in their order."""
        sizes = self.sizes(index)
        if sum(sizes) <= most:
            return self[index]
        rows, starts = np.sort(rng.choice(sum(sizes), most, replace=False)), np.cumsum([0, *sizes])
        own = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        files = zip(self.files[index], own, starts, strict=False)
        parts = [self.features.rows(file, rows - start) for file, rows, start in files if len(rows)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def where(self, chosen: Iterable[bool]) -> "Bags":
        return Bags(self.features, [f for f, keep in zip(self.files, chosen, strict=True) if keep])

    def sizes(self, index: int) -> list[int]:
        """The number of tiles from each of one bag's files."""
        return [self.features.mean(sample)[1] for sample in self.files[index]]

    def lengths(self) -> np.ndarray:
        """Each bag's number of tiles."""
        return np.array([sum(self.sizes(index)) for index in range(len(self))])

    def means(self) -> np.ndarray:
        """(bags, width): the mean over each bag's tiles, in a new array."""

        def mean(files: tuple[str, ...]) -> np.ndarray:
            if len(files) == 1:
                return self.features.mean(files[0])[0]
            vectors, sizes = zip(*map(self.features.mean, files), strict=True)
            return np.average(vectors, axis=0, weights=sizes)

        return np.array([mean(files) for files in self.files], np.float32)


class Tiles(Bags):
    """Each row of a matrix as a bag of one."""

    def __init__(self, vectors: np.ndarray) -> None:
        super().__init__(FeatureSet({}), [])
        self.vectors = vectors

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.vectors[index, None]

    def sizes(self, index: int) -> list[int]:
        return [1]

    def means(self) -> np.ndarray:
        return self.vectors.astype(np.float32)


def bags_in_memory(tiles: Mapping[str, np.ndarray], files: list[tuple[str, ...]]) -> Bags:
    """Of features that are in no store."""
    by_path = {Path(str(number)): own for number, own in enumerate(tiles.values())}
    paths = dict(zip(tiles, by_path, strict=True))
    return Bags(FeatureSet({}, paths, read=lambda path: Features(by_path[path], None, {})), files)
