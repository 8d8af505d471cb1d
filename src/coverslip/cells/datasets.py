"""Images with outlined nuclei: a folder of pictures, or Lizard's or PanNuke's arrays."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from coverslip.cohort.sources import walk
from coverslip.cohort.table import is_missing, loosely, numbers, patient_columns, read_table
from coverslip.errors import CoverslipError, FileError, count, some
from coverslip.ledger import Ledger
from coverslip.slides.flat_images import PATCH_SUFFIXES, open_image, read_patch

LIZARD = ["neutrophil", "epithelial", "lymphocyte", "plasma", "eosinophil", "connective", "mitosis"]
PANNUKE = ["neoplastic", "inflammatory", "connective", "dead", "epithelial"]
UNCLASSED = ["nucleus"]
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_PANNUKE_SPLITS = {"1": "train", "2": "val", "3": "test"}

Planes = tuple[np.ndarray, np.ndarray, np.ndarray]
"""RGB, instances, and classes from 1."""


@dataclass(frozen=True)
class Labelled:
    name: str
    read: Callable[[], Planes]
    mpp: float
    split: str
    """train, val, test, or empty."""
    patient: str

    @property
    def mark(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.read()[0]).data).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    images: list[Labelled]
    classes: list[str]


def _mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    try:
        with open_image(path) as image:
            values = np.asarray(image)
    except (OSError, ValueError, SyntaxError) as error:
        raise FileError(f"{path}: not a readable mask ({error}). Save it as PNG.") from None
    if values.shape != shape:
        raise FileError(f"{path}: is not one channel of its image's size. Save it so, as PNG.")
    return values.astype(np.int32)


@lru_cache(64)
def _pictures(image: Path, instances: Path, classes: Path | None, modified: int) -> Planes:
    rgb = read_patch(image)
    nuclei = _mask(instances, rgb.shape[:2])
    return rgb, nuclei, _mask(classes, nuclei.shape) if classes else np.minimum(nuclei, 1)


def _index(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """By name: split, mpp and patient. Then the columns after `nuclei`, which name the classes."""
    if not (folder / "index.csv").is_file():
        return pd.DataFrame(columns=["split", "mpp", "patient"]), []
    table = read_table(folder / "index.csv", ["name"])
    cells = table.cells.set_index(table.find("name", "the image"), drop=False)
    if len(twice := cells.index[cells.index.duplicated()]):
        raise CoverslipError(
            f"{table.name}: lists {some(twice)} more than once. Keep one row each."
        )
    columns = {loosely(name): cells[name] for name in cells}
    blank = pd.Series("", cells.index, str)
    given = columns.get("split", blank).str.casefold()
    if len(odd := given[~given.isin(_SPLITS) & ~is_missing(given)].unique()):
        raise CoverslipError(f"{table.name}: its split holds {some(odd)}. Use train, val or test.")
    patients = next((cells[name] for name in patient_columns(table)), blank)
    known = {"split": given.map(_SPLITS), "mpp": numbers(columns.get("mpp", blank), table.name)}
    after = list(columns).index("nuclei") + 1 if "nuclei" in columns else len(columns)
    return pd.DataFrame(known | {"patient": patients.mask(is_missing(patients))}), [*cells][after:]


def _folder_of_pictures(folder: Path, mpp: float | None, ledger: Ledger) -> Dataset:
    (index, names), images = _index(folder), []
    classed = (folder / "classes").is_dir()
    for path in (p for p in walk(folder / "images") if p.suffix.lower() in PATCH_SUFFIXES):
        facts = index.reindex([path.stem]).iloc[0].dropna()
        masks = [folder / kind / f"{path.stem}.png" for kind in ("instances", "classes")]
        try:
            if not (scale := facts.get("mpp", mpp)):
                raise FileError(f"{path}: has no mpp in index.csv. Add it, or give --image-mpp.")
            changed = max(p.stat().st_mtime_ns for p in (path, *masks) if p.exists())
            read = partial(_pictures, path, masks[0], masks[1] if classed else None, changed)
            read()
        except FileError as error:
            ledger.fail(path.stem, error)
            continue
        about = facts.get("split", ""), facts.get("patient", path.stem)
        images.append(Labelled(path.stem, read, scale, *about))
    return Dataset(images, names if classed else UNCLASSED)


def _from_arrays(pixels: np.ndarray, labels: np.ndarray, row: int) -> Planes:
    rgb, planes = np.asarray(pixels[row], np.uint8), np.asarray(labels[row], np.int32)
    if planes.shape[2] == 2:
        return rgb, planes[..., 0], planes[..., 1]
    # PanNuke has a plane for each class, whose ids may repeat in another, and one of background.
    ids, kind = planes[..., :5].max(axis=2), planes[..., :5].argmax(axis=2) + 1
    return rgb, (ids * 8 + kind) * (ids > 0), kind * (ids > 0)


def _arrays(folder: Path, mpp: float | None) -> Dataset:
    images, classes = [], []
    for path in (p for p in walk(folder) if re.search(r"(images|img)\.npy$", p.name)):
        inside = path.relative_to(folder).as_posix()
        twins = (re.sub("images|img", word, inside) for word in ("labels", "lab", "masks"))
        try:
            twin = next(folder / name for name in twins if (folder / name).is_file())
            pixels, labels = (np.load(own, "r", allow_pickle=False) for own in (path, twin))
            if pixels.shape[:3] != labels.shape[:3] or labels.shape[3] not in (2, 6):
                raise ValueError(f"their shapes are {pixels.shape} and {labels.shape}")
        except (StopIteration, OSError, ValueError, IndexError) as error:
            raise CoverslipError(
                f"{path}: needs labels.npy as Lizard has it, or masks.npy as PanNuke ({error})."
            ) from None
        pannuke, fold = labels.shape[3] == 6, re.search(r"fold[ _]?(\d)", inside.casefold())
        split = _SPLITS.get(path.name.split("_")[0], "")
        split = _PANNUKE_SPLITS.get(fold[1], "") if pannuke and fold else split
        classes, scale = PANNUKE if pannuke else LIZARD, mpp or (0.25 if pannuke else 0.5)
        for row in range(len(pixels)):
            name, read = f"{inside}:{row}", partial(_from_arrays, pixels, labels, row)
            images.append(Labelled(name, read, scale, split, name))
    return Dataset(images, classes)


def read_dataset(folder: Path, mpp: float | None, names: list[str], ledger: Ledger) -> Dataset:
    pictures = (folder / "images").is_dir() and (folder / "instances").is_dir()
    found = _folder_of_pictures(folder, mpp, ledger) if pictures else _arrays(folder, mpp)
    if not found.images:
        if ledger.exclusions:
            raise ledger.nothing_left()
        raise CoverslipError(
            f"{folder}: holds neither images/ and instances/, nor Lizard's or PanNuke's arrays."
        )
    highest = max(int(image.read()[2].max()) for image in found.images)
    classes = names or (
        found.classes[: max(highest, 6)] if found.classes is LIZARD else found.classes
    )
    if highest > len(classes):
        raise CoverslipError(
            f"{folder}: its masks hold classes up to {highest}. Name them in order, with --classes."
        )
    ledger.rule(f"Found {count(len(found.images), 'image')}, with the classes {some(classes, 12)}.")
    return Dataset(found.images, classes)
