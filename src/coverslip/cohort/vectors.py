"""One table of vectors as the source: an id, then numbers."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from coverslip.cohort.table import is_missing, loosely, numbers, read_table
from coverslip.errors import CoverslipError, count, some
from coverslip.ledger import Ledger
from coverslip.store.features import open_hdf5

_ID_DATASETS = ("slide_id", "slide_ids", "ids", "names")


def _unique(path: Path, names: list[str], vectors: np.ndarray) -> dict[str, np.ndarray]:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise CoverslipError(f"{path}: has several vectors for {some(repeated)}. Keep one each.")
    return dict(zip(names, vectors, strict=True))


def _is_measurement(cells: pd.Series) -> bool:
    """Numbers, other than one-digit codes, which may be the label under another name."""
    cells = cells[~is_missing(cells)]
    codes = cells.str.fullmatch(r"-?\d(?:[.,]0+)?").all()
    return bool(cells.str.fullmatch(r"[-+\d.,eE]+").mean() > 0.5 and not codes)


def read_vector_file(path: Path) -> dict[str, np.ndarray] | None:
    """An HDF5 file whose rows are named samples, not the tiles of one. Else None."""
    if not h5py.is_hdf5(path):
        return None
    with open_hdf5(path) as file:
        for ids in map(file.get, _ID_DATASETS):
            named = isinstance(ids, h5py.Dataset) and h5py.check_string_dtype(ids.dtype)
            if named and "features" in file and ids.shape == file["features"].shape[:1]:
                names = list(ids.asstr()[()])
                return _unique(path, names, file["features"][()]) if len(set(names)) > 1 else None
    return None


def read_vector_table(
    path: Path, labels: Collection[str], ledger: Ledger
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """The vectors, and their columns in a fixed order. No name in `labels` passes for a feature."""
    table = read_table(path)
    cells = table.cells.loc[:, ~table.cells.columns.duplicated()]
    # pandas and R save their row numbers as a first column with no name.
    if cells.shape[1] > 2 and not cells.columns[0] and cells.iloc[:, 0].str.isdigit().all():
        cells = cells.iloc[:, 1:]
    cells = cells[~(is_missing(cells.iloc[:, 0]) & is_missing(cells.iloc[:, -1]))]
    ids, rest = cells.iloc[:, 0], list(cells.columns[1:])
    stems = Counter(re.sub(r"\d+$", "#", name) for name in rest if name[-1:].isdigit())
    if stems and (family := stems.most_common(1)[0])[1] > len(rest) / 2:
        columns = [name for name in rest if re.sub(r"\d+$", "#", name) == family[0]]
    else:
        clinical = set(map(loosely, labels))
        columns = [n for n in rest if loosely(n) not in clinical and _is_measurement(cells[n])]
    if not columns:
        raise CoverslipError(
            f"{path}: is not a table of vectors, which has an id and then numbered columns such as "
            "V1, V2. Give the slides first and the clinical table second."
        )
    others = [name for name in rest if name not in set(columns)]
    ledger.rule(
        f"The vectors are {count(len(columns), 'column')}, {columns[0]} to {columns[-1]}"
        + (f", without {some(others)}." if others else ".")
    )
    columns.sort(key=lambda name: (len(name), name.casefold()))
    vectors = pd.DataFrame({name: numbers(cells[name], table.name) for name in columns})
    return _unique(path, list(ids), vectors.to_numpy(np.float32)), tuple(columns)
