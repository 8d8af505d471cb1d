"""Our features in the layouts that other tools read."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np
import pandas as pd

from coverslip.errors import CoverslipError
from coverslip.store.features import Features
from coverslip.store.folder import file_name

Files = Iterator[tuple[str, bytes]]


def _hdf5(datasets: dict[str, np.ndarray], attrs: dict[str, dict[str, Any]]) -> bytes:
    """`attrs` is by dataset, where "/" is the file."""
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.update(datasets)
        for name, own in attrs.items():
            file[name].attrs.update(own)
    return buffer.getvalue()


def _clam(name: str, stored: Features, coords: np.ndarray) -> Files:
    # CLAM's other copy, in pt_files, is a pickle. Its loader reads these with use_h5.
    coords = coords.astype(np.int32)
    tiling = {"patch_size": stored.attrs["tile_px_level0"], "patch_level": 0, "name": name}
    yield f"h5_files/{name}.h5", _hdf5({"features": stored.features, "coords": coords}, {})
    yield f"patches/{name}.h5", _hdf5({"coords": coords}, {"coords": tiling})


def _trident(name: str, stored: Features, coords: np.ndarray) -> Files:
    attrs = stored.attrs
    target = round(10 / attrs["recipe"]["mpp"], 2)
    width, height = attrs["slide_size_px"]
    tiling = {
        "patch_size": attrs["tile_px"],
        "patch_size_level0": attrs["tile_px_level0"],
        "target_magnification": target,
        "level0_magnification": target * attrs["tile_px_level0"] / attrs["tile_px"],
        "overlap": 0,
        "name": name,
        "level0_width": width,
        "level0_height": height,
    }
    folder, encoder = f"{target:g}x_{attrs['tile_px']}px_0px_overlap", file_name(attrs["encoder"])
    described = {"coords": tiling, "features": {"name": name, "encoder": attrs["encoder"]}}
    both = {"features": stored.features, "coords": coords}
    yield f"{folder}/features_{encoder}/{name}.h5", _hdf5(both, described)
    yield f"{folder}/patches/{name}_patches.h5", _hdf5({"coords": coords}, {"coords": tiling})


def _stamp(name: str, stored: Features, coords: np.ndarray) -> Files:
    attrs = stored.attrs
    # No stamp_version: its reader accepts none, and refuses one newer than its own.
    facts = {
        "extractor": attrs["encoder"],
        "unit": "um",
        "tile_size_um": attrs["tile_px"] * attrs["recipe"]["mpp"],
        "tile_size_px": attrs["tile_px"],
        "feat_type": "tile",
    }
    microns = (coords * attrs["slide_mpp"]).astype(np.float32)
    yield (
        f"{name}.h5",
        _hdf5({"feats": stored.features.astype(np.float16), "coords": microns}, {"/": facts}),
    )


def to_anndata(
    features: np.ndarray, names: list[str], coords: np.ndarray | None, facts: dict
) -> bytes:
    try:
        import anndata
    except ImportError:
        raise CoverslipError("This format needs AnnData. Run `pip install anndata`.") from None
    rows = pd.DataFrame(index=pd.Index(names, dtype=object))
    columns = pd.DataFrame(index=pd.Index(map(str, range(features.shape[1])), dtype=object))
    spatial = {} if coords is None else {"spatial": coords}
    table = anndata.AnnData(features, rows, columns, obsm=spatial, uns={"coverslip": facts})
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", table)
    return buffer.getvalue()


def _anndata(name: str, stored: Features, coords: np.ndarray) -> Files:
    facts = {
        k: stored.attrs[k] for k in ("encoder", "tile_px", "mpp", "tile_px_level0", "slide_mpp")
    }
    tiles = [f"{x}_{y}" for x, y in coords.tolist()]
    centres = coords + stored.attrs["tile_px_level0"] / 2
    yield f"{name}.h5ad", to_anndata(stored.features, tiles, centres, facts)


_WRITERS: dict[str, Callable[[str, Features, np.ndarray], Files]] = {
    "clam": _clam,
    "trident": _trident,
    "stamp": _stamp,
    "anndata": _anndata,
}


def _slide_vector(format: str, name: str, stored: Features) -> Files:
    encoder = stored.attrs["encoder"]
    if format == "stamp":
        facts = {"encoder": encoder, "feat_type": "slide"}
        yield f"{name}.h5", _hdf5({"feats": stored.features[0]}, {"/": facts})
    elif format == "trident":
        described = {"features": {"name": name, "encoder": encoder}}
        yield (
            f"slide_features_{encoder}/{name}.h5",
            _hdf5({"features": stored.features[0]}, described),
        )
    else:
        yield f"h5_files/{name}.h5", _hdf5({"features": stored.features}, {})


def files_for(format: str, name: str, stored: Features) -> Files:
    if stored.coords is None:
        return _slide_vector(format, name, stored)
    return _WRITERS[format](name, stored, stored.coords)
