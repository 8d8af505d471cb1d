"""A slide's feature file: one HDF5 file, written as its batches arrive."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from coverslip.errors import FileError
from coverslip.store.atomic import atomic
from coverslip.store.versions import FORMAT_VERSION, require_readable

_CHUNK_ROWS = 16


@dataclass(frozen=True)
class Features:
    features: np.ndarray
    """(tiles, width)"""
    coords: np.ndarray | None
    """(tiles, 2): x and y of each tile's top-left corner, in level-0 pixels."""
    attrs: dict[str, Any]

    @property
    def span0_px(self) -> float:
        """A tile's side in level-0 pixels, not rounded."""
        return self.attrs["tile_px"] * self.attrs["mpp"] / self.attrs["slide_mpp"]


def is_ours(file: h5py.File) -> bool:
    return "format_version" in file.attrs and "recipe" in file.attrs


def _require_readable(file: h5py.File, path: Path) -> None:
    if is_ours(file):
        require_readable(int(file.attrs["format_version"]), path)


@contextmanager
def open_features(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            _require_readable(file, path)
            yield file
    except (OSError, KeyError) as error:
        raise FileError(
            f"{path}: not a readable feature file ({error}). Copy or make it again."
        ) from None


def attributes(file: h5py.File) -> dict[str, Any]:
    """The file's attributes as plain Python values."""
    attrs = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in file.attrs.items()}
    if is_ours(file):
        attrs["recipe"] = json.loads(attrs["recipe"])
    return attrs


def features_in(file: h5py.File) -> Features:
    coords = file["coords"][()] if "coords" in file else None
    return Features(file["features"][()], coords, attributes(file))


def read_features(path: str | Path) -> Features:
    """Read a feature file that Coverslip wrote."""
    with open_features(Path(path)) as file:
        return features_in(file)


def stored_attributes(path: Path) -> dict[str, Any]:
    """A file's attributes. A missing or damaged file has none."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            _require_readable(file, path)
            return attributes(file)
    except OSError:
        return {}


class _DeferringFile(io.FileIO):
    """HDF5 can crash the process when a write fails, so it never learns of a full disk."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


@contextmanager
def create_features(path: Path, recipe: Mapping[str, Any]) -> Iterator[h5py.File]:
    """Yield a new feature file, which appears at `path` when the block succeeds."""
    with atomic(path) as partial, _DeferringFile(partial, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                file.attrs.update(
                    format_version=FORMAT_VERSION,
                    encoder=recipe["encoder"],
                    recipe=json.dumps(recipe, sort_keys=True),
                )
                yield file
        finally:
            if raw.error:
                raise raw.error


def append_rows(file: h5py.File, name: str, rows: np.ndarray) -> None:
    if name not in file:
        width = rows.shape[1]
        file.create_dataset(
            name, (0, width), rows.dtype, maxshape=(None, width), chunks=(_CHUNK_ROWS, width)
        )
    dataset = file[name]
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[len(dataset) - len(rows) :] = rows
