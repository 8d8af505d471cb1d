"""A slide's nuclei, as one GeoParquet file that is written as they are found."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coverslip.errors import FileError
from coverslip.store.atomic import atomic
from coverslip.store.versions import FORMAT_VERSION, require_readable

_OURS = b"coverslip"
_COLUMNS = {"x": pa.float64(), "y": pa.float64(), "class": pa.string(), "probability": pa.float32()}
_COLUMNS |= {"area_um2": pa.float32(), "outline": pa.binary()}
_GEOMETRY = {"outline": {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}}
_GEO = json.dumps({"version": "1.0.0", "primary_column": "outline", "columns": _GEOMETRY})
_GROUP_ROWS = 50_000


@contextmanager
def create_cells(
    path: Path, facts: Mapping[str, Any]
) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Yield a function that appends rows. The file appears when the block succeeds."""
    ours = json.dumps({"format_version": FORMAT_VERSION, **facts}, sort_keys=True)
    schema, waiting = pa.schema(_COLUMNS, {_OURS: ours, b"geo": _GEO}), []

    def append(columns: Mapping[str, np.ndarray]) -> None:
        waiting.append(pa.table(dict(columns), schema))
        if sum(map(len, waiting)) > _GROUP_ROWS:
            writer.write_table(pa.concat_tables(waiting))
            waiting.clear()

    with (
        atomic(path) as partial,
        pq.ParquetWriter(partial, schema, compression="zstd", use_dictionary=["class"]) as writer,
    ):
        yield append
        writer.write_table(pa.concat_tables([schema.empty_table(), *waiting]))


@contextmanager
def open_cells(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"{path}: not a readable Parquet file ({error}). Copy it again.") from None


def cell_facts(path: Path) -> dict[str, Any]:
    """Empty for a missing or damaged file, or for another tool's."""
    try:
        facts = json.loads((pq.read_schema(path).metadata or {}).get(_OURS, "{}"))
    except (OSError, pa.ArrowException):
        return {}
    require_readable(facts.get("format_version", FORMAT_VERSION), path)
    return facts


def preview_path(cells: Path) -> Path:
    """Of the slide's small picture and tissue mask."""
    return cells.parent / ".previews" / f"{cells.stem}.h5"
