"""Feature files given as the source, whoever wrote them."""

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.cohort.sources import Sample
from coverslip.errors import CoverslipError, FileError, count
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import differences
from coverslip.ledger import Ledger
from coverslip.store.features import Features, features_in, is_ours, open_features
from coverslip.store.foreign import from_hdf5, from_tensor
from coverslip.threads import ordered_map


def _load_tensor(path: Path) -> np.ndarray:
    import torch

    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True)
        return (
            tensor.detach().to(torch.float32 if tensor.dtype != torch.half else torch.half).numpy()
        )
    except (pickle.UnpicklingError, OSError, EOFError, RuntimeError, AttributeError, LookupError):
        raise FileError(
            f"{path}: damaged, or not one plain tensor; anything else could run code when loaded. "
            "Save it with torch.save(tensor), or give the .h5 files."
        ) from None


def _checked(features: np.ndarray, name: object) -> np.ndarray:
    if features.ndim not in (1, 2) or features.dtype.kind not in "fiu" or not features.size:
        raise FileError(
            f"{name}: its features are {features.dtype} of shape {features.shape}, not one row of "
            "numbers a tile. Extract them again."
        )
    if not np.isfinite(features).all():
        raise FileError(f"{name}: its features hold NaN, infinity or gaps. Extract them again.")
    return np.atleast_2d(features)


def read_feature_file(path: Path) -> Features:
    """Read and check a file. Its `attrs` hold a `recipe`, from whatever the file records."""
    if path.suffix.lower() == ".pt":
        stored = from_tensor(path, _load_tensor(path))
    else:
        with open_features(path) as file:
            stored = features_in(file) if is_ours(file) else from_hdf5(file)
    features, recipe = _checked(stored.features, path), stored.attrs["recipe"]
    recipe |= {"encoder": recipe["encoder"] or "features", "width": features.shape[1]}
    return replace(stored, features=features)


def _content(features: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(features).data).hexdigest()


def _table_rows(samples: list[Sample], ledger: Ledger) -> FeatureSet:
    vectors = {}
    for sample in samples:
        assert sample.vector is not None
        try:
            vectors[sample.id] = _checked(sample.vector, f"{sample.path}, {sample.id}")[0]
        except FileError as error:
            ledger.fail(sample.id, error)
    if not vectors:
        raise ledger.nothing_left()
    recipe: dict[str, Any] = {"encoder": "features", "width": len(next(iter(vectors.values())))}
    if columns := samples[0].vector_columns:
        recipe["columns"] = [name.casefold() for name in columns]
    contents = {name: _content(vector) for name, vector in vectors.items()}
    return FeatureSet(recipe, vectors=vectors, contents=contents)


def open_feature_files(
    samples: Iterable[Sample], ledger: Ledger, memory_gb: float | None = None
) -> FeatureSet:
    """Those of the readable samples."""
    by_file: dict[Path, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_file[sample.path].append(sample)
    found = FeatureSet({}, read=read_feature_file, memory_gb=memory_gb)
    kinds: list[tuple[dict[str, Any], list[Path]]] = []
    for owners in by_file.values():
        if owners[0].vector is not None:
            return _table_rows(owners, ledger)

    def look(path: Path) -> tuple[Features, str] | FileError:
        try:
            stored = read_feature_file(path)
        except FileError as error:
            return error
        if (first := by_file[path][0]).shard_row:
            return stored, ""
        found.mean(first.id, stored.features)  # so that a bag that is not held is read but once
        return stored, _content(stored.features)

    # Two at a time: HDF5 reads one file at once, and each takes memory.
    for (path, owners), read in zip(by_file.items(), ordered_map(look, by_file, 2, 1), strict=True):
        if isinstance(read, FileError):
            for sample in owners:
                ledger.fail(sample.id, read)
            continue
        stored, content = read
        recipe = stored.attrs["recipe"]
        alike = next((paths for other, paths in kinds if not differences(recipe, other)), None)
        kinds.append((recipe, [path])) if alike is None else alike.append(path)
        for sample in owners:
            if sample.shard_row:
                found.vectors[sample.id] = stored.features[sample.shard_row.row]
                found.contents[sample.id] = sample.shard_row.content
            else:
                found.files[sample.id], found.contents[sample.id] = path, content
                found.hold(sample.id, stored.features)
    if not kinds:
        raise ledger.nothing_left()
    if len(kinds) > 1:
        (one, these), (other, those) = kinds[:2]
        raise CoverslipError(
            f"{these[0]} ({count(len(these), 'such file')}) and {those[0]} ({len(those):,}) hold "
            f"different features: {'; '.join(differences(one, other))}. "
            "Give a folder that holds one kind. To compare them, name each subfolder with "
            "--encoder."
        )
    found.recipe = kinds[0][0]
    return found
