"""A slide's feature file: one HDF5 file, written as its batches arrive."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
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
_FOR_MAPS = ("key", "recipe", "tile_px", "mpp", "slide_mpp", "slide_size_px", "origin_px")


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
    return all(map(file.attrs.__contains__, ("format_version", "recipe")))


def _require_readable(file: h5py.File, path: Path) -> None:
    if is_ours(file):
        require_readable(int(file.attrs["format_version"]), path)


def open_hdf5(path: Path) -> h5py.File:
    """With no lock, which network storage may refuse, unless the user has it open with one."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")


@contextmanager
def open_features(path: Path) -> Iterator[h5py.File]:
    try:
        with open_hdf5(path) as file:
            _require_readable(file, path)
            yield file
    except (OSError, KeyError) as error:
        raise FileError(
            f"{path}: not a readable feature file ({error}). Copy or make it again."
        ) from None


def attributes(file: h5py.File, names: Sequence[str] = ()) -> dict[str, Any]:
    """All or some of the file's attributes, as plain Python values. Each takes long to read."""
    stored = file.attrs
    found = ((name, stored.get(name)) for name in names or stored)
    attrs = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in found if v is not None}
    if "recipe" in attrs and is_ours(file):
        attrs["recipe"] = json.loads(attrs["recipe"])
    return attrs


def features_in(file: h5py.File) -> Features:
    coords = file["coords"][()] if "coords" in file else None
    return Features(file["features"][()], coords, attributes(file))


def read_features(path: str | Path) -> Features:
    """Read a feature file that Coverslip wrote."""
    with open_features(Path(path)) as file:
        return features_in(file)


def places_in(file: h5py.File) -> Features:
    """All that a map needs, without the features themselves."""
    coords = file["coords"][()] if "coords" in file else None
    return Features(np.empty((0, 0)), coords, attributes(file, _FOR_MAPS))


def stored_attributes(path: Path, *names: str) -> dict[str, Any]:
    """A file's attributes. A missing or damaged file has none."""
    try:
        with open_hdf5(path) as file:
            _require_readable(file, path)
            return attributes(file, names)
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
