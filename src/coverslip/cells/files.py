"""Cells to score: ours, or those of HoVer-NeXt, HoVer-Net, CellViT or QuPath."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from shapely.geometry import shape

from coverslip.cohort.sources import Sample, Source, walk, without_suffix
from coverslip.cohort.table import loosely, numbers, read_table
from coverslip.errors import CoverslipError, FileError, count, some
from coverslip.ledger import Ledger
from coverslip.slides.annotations import geojson_label
from coverslip.store.cells import cell_facts, open_cells
from coverslip.store.folder import read_manifest

_SUFFIXES = {".parquet", ".json", ".geojson", ".tsv", ".csv", ".txt"}
_SLIDE_FOLDERS = ("class_inst.json", "cell_detection.json", "cells.json")
_NOT_CELLS = ("annotation", "tmacore", "root")
UNCLASSIFIED = "unclassified"


@dataclass(frozen=True)
class Cells:
    xy_px: np.ndarray
    classes: pd.Categorical
    mpp: float
    origin_px: Sequence[float] = (0, 0)
    """From where QuPath's regions are measured. Other tools' cells are measured from there too."""
    recipe: str = ""


def singular(name: str) -> str:
    return re.sub(r"(cyte|phil|phage|blast|cell)s\b", r"\1", name.casefold())


def _file_for(folder: Path) -> Path | None:
    """HoVer-NeXt and CellViT give each slide a folder."""
    known = (folder / name for name in _SLIDE_FOLDERS if (folder / name).is_file())
    return min(folder.glob("pred_*.tsv"), default=None) or next(known, None)


def find_cell_files(paths: Sequence[Path], skip: Sequence[Path], ledger: Ledger) -> Source:
    found: list[tuple[str, Path]] = []
    for root in paths:
        if not root.exists():
            raise CoverslipError(f"{root}: no such file or folder. Check SOURCE.")
        if manifest := read_manifest(root):
            if "samples" not in manifest.get("summary", {}):
                raise CoverslipError(f"{root}: holds no finished `cells detect`. Run it again.")
            latest = {root / f"{name}.parquet": name for name in manifest["summary"]["samples"]}
            found += [(name, file) for file, name in latest.items()]
            for file in sorted(set(root.rglob("*.parquet")) - latest.keys()):
                ledger.exclude(
                    file.stem, "cells", "not in the latest `cells detect`: give that all the slides"
                )
            continue
        top = root if root.is_dir() else root.parent
        files = [p for p in walk(root, skip) if p.suffix.lower() in _SUFFIXES and p not in skip]
        own = {folder: _file_for(folder) for folder in {p.parent for p in files if root.is_dir()}}
        for file in files:
            name = without_suffix(file.relative_to(top).with_suffix("").as_posix())
            if own.get(file.parent) == file:
                found.append((name.rpartition("/")[0] or top.name, file))
            elif not own.get(file.parent):
                found.append((name, file))
    names = pd.Index([name for name, _ in found])
    if names.empty or names.has_duplicates:
        cause = f"several files for {some(names[names.duplicated()])}" if len(names) else "no cells"
        raise CoverslipError(f"{some(paths)}: holds {cause}. Give one file or folder a slide.")
    ledger.rule(f"Found the cells of {count(len(found), 'slide')}.")
    return Source(paths[0], "slides", {name: Sample(name, path) for name, path in sorted(found)})


def _centres(geometries: Any) -> np.ndarray:
    return shapely.get_coordinates(shapely.centroid(geometries))


def _parquet(path: Path) -> tuple[np.ndarray, Any]:
    with open_cells(path) as file:
        held = file.schema_arrow.names
        kind = next(
            name for name in ("class", "class_name", "classification", "type") if name in held
        )
        table = file.read([kind, *(["x", "y"] if "x" in held else ["geometry"])])
    if "x" in held:
        return np.c_[table["x"], table["y"]], table[kind].dictionary_encode().to_pandas()
    return _centres(shapely.from_wkb(table["geometry"].to_numpy())), table[kind].to_pandas()


def _geojson(features: list[dict[str, Any]]) -> tuple[np.ndarray, Any]:
    shapes, names = [], []
    for feature in features:
        about = feature.get("properties") or {}
        kind = about.get("objectType") or about.get("object_type") or str(feature.get("id"))
        if not any(word in kind.casefold() for word in _NOT_CELLS):
            shapes.append(shape(feature.get("nucleusGeometry") or feature["geometry"]))
            names.append(geojson_label(about))
    return _centres(shapes), names


def _json(path: Path, names: Sequence[str]) -> tuple[np.ndarray, Any]:
    stored = json.loads(path.read_bytes())
    if isinstance(stored, list) or "features" in stored:
        return _geojson(stored if isinstance(stored, list) else stored["features"])
    if "cells" in stored:
        cells, pairs = stored["cells"], stored["type_map"].items()
        by_number = dict((int(a), b) if str(a).isdigit() else (b, a) for a, b in pairs)
    else:
        cells, by_number = list(stored["nuc"].values()), dict(enumerate(names, 1))
        if (highest := max((cell["type"] or 0 for cell in cells), default=0)) > len(names):
            raise FileError(
                f"{path}: has types up to {highest}. Name them in order, with --classes."
            )
    return np.array([c["centroid"] for c in cells]), [by_number.get(c["type"], "") for c in cells]


def _table(path: Path, mpp: float) -> tuple[np.ndarray, Any]:
    table = read_table(path, ["x", "y", "Centroid X µm", "Centroid X px", "Classification"])
    cells = table.cells.drop_duplicates()
    columns = {loosely(name.replace("µ", "u")): cells[name] for name in cells}
    if "image" in columns and len(images := columns["image"].unique()) > 1:
        raise FileError(f"{path}: holds the cells of {some(images)}. Export one file a slide.")
    units = {"centroid{}px": 1, "centroid{}um": 1 / mpp, "{}": 1}
    form = next((form for form in units if form.format("x") in columns), None)
    kinds = "classification", "class", "cellclass", "celltype", "name"
    kind = next((name for name in kinds if name in columns), None)
    if not form or not kind:
        raise FileError(f"{path}: needs the columns x, y and class. It has {some(cells.columns)}.")
    xy = np.stack([numbers(columns[form.format(axis)], table.name) for axis in "xy"], axis=1)
    return xy * units[form], columns[kind]


def _other_tools(path: Path, mpp: float, names: Sequence[str]) -> tuple[np.ndarray, Any]:
    if path.suffix.lower() == ".parquet":
        return _parquet(path)
    if path.suffix.lower() in (".json", ".geojson"):
        return _json(path, names)
    if not path.match("pred_*.tsv"):
        return _table(path, mpp)
    rows = pd.concat(pd.read_csv(own, sep="\t") for own in sorted(path.parent.glob("pred_*.tsv")))
    return rows[["x", "y"]].to_numpy(float), rows["name"].str.replace(
        r"(-tissue)?-cell$", "", regex=True
    )


def read_cells(path: Path, mpp: float | None, names: Sequence[str]) -> Cells:
    """`mpp` serves files that state no scale."""
    if facts := cell_facts(path) if path.suffix == ".parquet" else {}:
        xy, classes = _parquet(path)
        known = pd.Categorical(classes).set_categories(facts["classes"])
        return Cells(xy, known, facts["mpp"], facts["origin_px"], facts["recipe"])
    if not mpp:
        raise FileError(f"{path}: states no scale. Give it with --slide-mpp or --mpp-column.")
    try:
        xy, classes = _other_tools(path, mpp, names)
        xy = np.reshape(xy, (len(classes), 2)).astype(float)
        if not np.isfinite(xy).all():
            raise ValueError("a position is missing")
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        StopIteration,
        CoverslipError,
        shapely.errors.ShapelyError,
    ) as error:
        raise (
            error
            if isinstance(error, FileError)
            else FileError(
                f"{path}: not readable as cells ({error}). Give a file of HoVer-NeXt, HoVer-Net, "
                "CellViT or QuPath, or a table with x, y and class."
            )
        ) from None
    words = pd.Series(classes, dtype=object).fillna("").astype(str).str.strip().str.casefold()
    return Cells(
        xy,
        pd.Categorical(words.map({own: singular(own) or UNCLASSIFIED for own in words.unique()})),
        mpp,
    )
