"""Other tools' feature files: which files they are, and what their coordinates mean."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from coverslip.errors import FileError
from coverslip.store.features import (
    Features,
    attributes,
    is_ours,
    open_features,
    open_hdf5,
    places_in,
)

FEATURE_SUFFIXES = frozenset({".h5", ".hdf5", ".pt"})
_DATASETS = ("features", "feats")


def why_not_features(path: Path, present: Collection[Path]) -> str | None:
    """Tools keep tile lists, heatmaps and second copies beside their features."""
    if path.suffix.lower() == ".pt":
        twins = path.with_suffix(".h5"), path.parent.parent / "h5_files" / f"{path.stem}.h5"
        return (
            "a second copy of an .h5 file, which is used"
            if any(t in present for t in twins)
            else None
        )
    try:
        with open_hdf5(path) as file:
            held = list(file)
    except OSError:
        return None  # reading it names the damage
    if set(held) & set(_DATASETS):
        return None
    if "coords" in held:
        return f"holds {' and '.join(held)}, but no features. Give the feature extractor's output."
    return "has no 'features' dataset. Give one file a slide, each with a 'features' dataset."


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _stamp(file: h5py.File, coords: np.ndarray | None) -> tuple[np.ndarray | None, dict[str, Any]]:
    attrs = attributes(file)
    facts: dict[str, Any] = {"encoder": _text(attrs.get("extractor") or attrs.get("encoder") or "")}
    side = attrs.get("tile_size_um") or attrs.get("tile_size")
    if coords is not None and _text(attrs.get("unit")) != "um":
        # The oldest files count pixels of 224 px tiles that span 256 µm. Nothing else is known.
        oldest = not side and len(coords) > 1 and np.gcd.reduce(coords.astype(int).ravel()) == 224
        coords, side = (coords * (256 / 224), 256) if oldest else (None, side)
    return coords, facts | ({"scale": f"{float(side):g} µm"} if side else {})


def from_hdf5(file: h5py.File, *, places_only: bool = False) -> Features:
    """CLAM's, TRIDENT's or STAMP's. `attrs` has a `recipe`, and `coords_are` in words."""
    name = next(
        (name for name in _DATASETS if isinstance(file.get(name), h5py.Dataset)), "features"
    )
    stored, coords = file[name], file["coords"][()] if "coords" in file else None
    features = np.empty((*stored.shape[:-1], 0)) if places_only else stored[()]
    if coords is not None and coords.shape != (*features.shape[:-1], 2):
        coords = None
    if "augmented" in file:  # early STAMP stores altered copies of each tile too
        real = ~file["augmented"][()].astype(bool)
        features, coords = features[real], None if coords is None else coords[real]
    if name == "feats":
        coords, recipe = _stamp(file, coords)
        return Features(features, coords, {"recipe": recipe, "coords_are": "corner_um"})
    recipe = {"encoder": _text(file[name].attrs.get("encoder") or file.attrs.get("encoder") or "")}
    tiling = file["coords"].attrs if "coords" in file else {}
    if "target_magnification" in tiling:
        recipe["scale"] = (
            f"{tiling.get('patch_size')} px at {float(tiling['target_magnification']):g}x"
        )
    return Features(features, coords, {"recipe": recipe, "coords_are": "corner_px"})


def from_tensor(path: Path, features: np.ndarray) -> Features:
    """CLAM's bare tensor, or Slideflow's, which has its centres and settings in files beside it."""
    index, config = path.with_suffix(".index.npz"), path.with_name("bags_config.json")
    coords = None
    recipe: dict[str, Any] = {"encoder": ""}
    try:
        if index.exists():
            with np.load(index, allow_pickle=False) as arrays:
                coords = arrays["arr_0"]
        elif index.with_suffix(".npy").exists():
            coords = np.load(index.with_suffix(".npy"), allow_pickle=False)
        if config.exists():
            made = json.loads(config.read_bytes())
            recipe = {
                "encoder": made["extractor"]["class"].rpartition(".")[2],
                "scale": f"{made['tile_px']} px at {made['tile_um']}",
                "stain": (made.get("normalizer") or {}).get("method"),
            }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise FileError(
            f"{path}: the index or bags_config.json beside it is damaged ({error!r}). Restore it."
        ) from None
    if coords is not None and coords.shape != (len(features), 2):
        raise FileError(f"{index}: does not list the tiles of {path.name}. Extract them again.")
    return Features(features, coords, {"recipe": recipe, "coords_are": "centre_px"})


def read_places(path: Path) -> Features | None:
    """Any tool's coordinates and attributes. None if the file must be read whole."""
    if path.suffix.lower() == ".pt":
        return None
    with open_features(path) as file:
        return places_in(file) if is_ours(file) else from_hdf5(file, places_only=True)


def read_rows(
    path: Path, rows: np.ndarray | tuple[()], key: str | None = None
) -> np.ndarray | None:
    """Some rows of any tool's features, in rising order. None if the file must be read whole."""
    if path.suffix.lower() == ".pt":
        return None
    with open_features(path) as file:
        name = next(name for name in _DATASETS if name in file)
        replaced = key and file.attrs.get("key") != key
        return None if replaced or "augmented" in file else file[name][rows]
