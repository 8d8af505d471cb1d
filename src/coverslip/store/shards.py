"""Features of patches, many to a file. Shards are only added, and a later row outranks an older."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from coverslip.store.features import create_features, open_features
from coverslip.store.keys import key_of

SHARD_PATTERN = "patches-[0-9][0-9][0-9][0-9][0-9][0-9]-*.h5"


class ShardRow(NamedTuple):
    path: Path
    row: int
    content: str


def index_shards(paths: Iterable[Path]) -> dict[str, ShardRow]:
    """Find the current row of each sample."""
    index: dict[str, ShardRow] = {}
    for path in sorted(paths):
        with open_features(path) as file:
            rows = zip(file["samples"].asstr()[()], file["contents"].asstr()[()], strict=True)
            index |= {sample: ShardRow(path, i, key) for i, (sample, key) in enumerate(rows)}
    return index


def add_shard(
    folder: Path,
    recipe: Mapping[str, Any],
    samples: Sequence[str],
    contents: Sequence[str],
    features: np.ndarray,
    precision: str,
) -> None:
    numbers = [int(path.name.split("-")[1]) for path in folder.glob(SHARD_PATTERN)]
    name = f"patches-{max(numbers, default=0) + 1:06d}-{key_of(samples, contents)[:8]}.h5"
    with create_features(folder / name, recipe) as file:
        file.attrs["precision"] = precision
        file["features"] = features
        file.create_dataset("samples", data=list(samples), dtype=h5py.string_dtype())
        file.create_dataset("contents", data=list(contents), dtype=h5py.string_dtype())
