"""Feature files given as the source, whoever wrote them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from coverslip.cohort.sources import Sample
from coverslip.errors import CoverslipError, FileError, count
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import differences
from coverslip.ledger import Ledger
from coverslip.store.features import Features, attributes, open_features


def read_feature_file(path: Path) -> Features:
    """Read and check a file. Its `attrs` gain a `recipe`, from whatever the file records."""
    with open_features(path) as file:
        if not isinstance(file.get("features"), h5py.Dataset):
            raise FileError(f"{path}: has no 'features' dataset. Give the folder of feature files.")
        features, attrs = file["features"][()], attributes(file)
        coords = file["coords"][()] if "coords" in file else None
        encoder = attrs.get("encoder") or file["features"].attrs.get("encoder") or "features"
    if features.ndim not in (1, 2) or features.dtype.kind not in "fiu" or not features.size:
        raise FileError(
            f"{path}: its features are {features.dtype} of shape {features.shape}, not one row of "
            "numbers a tile. Extract them again."
        )
    features = np.atleast_2d(features)
    if not np.isfinite(features).all():
        raise FileError(f"{path}: its features hold NaN or infinity. Extract them again.")
    if coords is not None and coords.shape != (len(features), 2):
        coords = None
    if not isinstance(attrs.get("recipe"), dict):
        attrs["recipe"] = {"encoder": str(encoder), "width": features.shape[1]}
    return Features(features, coords, attrs)


def open_feature_files(
    samples: Iterable[Sample], ledger: Ledger
) -> tuple[FeatureSet, dict[str, str]]:
    """Return the readable samples' features, and a hash of each one's content."""
    by_file: dict[Path, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_file[sample.path].append(sample)
    found, contents = FeatureSet({}, read=read_feature_file), {}
    kinds: list[tuple[dict[str, Any], list[Path]]] = []
    for path, owners in by_file.items():
        try:
            stored = read_feature_file(path)
        except FileError as error:
            for sample in owners:
                ledger.fail(sample.id, error)
            continue
        recipe = stored.attrs["recipe"]
        alike = next((paths for other, paths in kinds if not differences(recipe, other)), None)
        kinds.append((recipe, [path])) if alike is None else alike.append(path)
        for sample in owners:
            if sample.shard_row:
                found.vectors[sample.id] = stored.features[sample.shard_row.row]
                contents[sample.id] = sample.shard_row.content
            else:
                found.files[sample.id] = path
                bag = found.hold(sample.id, stored.features)
                contents[sample.id] = hashlib.sha256(np.ascontiguousarray(bag).data).hexdigest()
    if not kinds:
        raise ledger.nothing_left()
    if len(kinds) > 1:
        (one, these), (other, those) = kinds[:2]
        raise CoverslipError(
            f"{these[0]} ({count(len(these), 'such file')}) and {those[0]} ({len(those):,}) hold "
            f"different features: {'; '.join(differences(one, other))}. "
            "Give a folder that holds one kind."
        )
    found.recipe = kinds[0][0]
    return found, contents
