"""From a CSV, TSV or Excel file to rows of text."""

import csv
import gzip
import io
import zlib
from collections import Counter
from datetime import datetime, time
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from coverslip.errors import CoverslipError

Rows = list[list[str]]

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".txt"}
MAX_TABLE_BYTES = 2**29
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def cell_text(value: object) -> str:
    """A spreadsheet's or DataFrame's cell as a person would have typed it."""
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def _cells(sheet: CalamineSheet) -> Rows:
    rows = [[cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    # A patient's id or label is often merged down the rows of their slides.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise CoverslipError(f"{path}: is a folder, not a table. Give SOURCE first, then TABLE.")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            too_large = path.stat().st_size > MAX_TABLE_BYTES
            content = b"" if too_large else file.read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise CoverslipError(f"{path}: cannot be read ({cause}).") from None
    if too_large or len(content) > MAX_TABLE_BYTES:
        raise CoverslipError(
            f"{path}: larger than the limit of 512 MiB for a table. Drop some columns."
        )
    return content


def read_text(path: Path) -> str:
    if path.suffix.lower() == ".zip":
        raise CoverslipError(f"{path}: is an archive. Unpack the table first.")
    readings = charset_normalizer.from_bytes(
        _read_bytes(path), cp_isolation=_ENCODINGS, threshold=1
    )
    # Its ranking can prefer a garbled reading of valid UTF-8.
    text = min(readings, key=lambda own: own.encoding != "utf_8", default=None)
    if text is None:
        raise CoverslipError(f"{path}: not a text or Excel table. Save it as CSV (UTF-8).")
    return str(text)


def read_sheets(path: Path) -> dict[str, Rows]:
    """Each sheet by its name. A text file is one sheet, with no name."""
    try:
        if path.suffix.lower() not in WORKBOOK_SUFFIXES:
            return {"": _split(read_text(path))}
        with CalamineWorkbook.from_filelike(io.BytesIO(_read_bytes(path))) as book:
            merges = path.suffix.lower() != ".ods"
            return {
                name: _cells(book.get_sheet_by_name(name, load_merged_cells=merges))
                for name in book.sheet_names
            }
    except (CalamineError, csv.Error) as error:
        raise CoverslipError(f"{path}: not a readable table ({error}). Save it again.") from None


def _split(text: str) -> Rows:
    def rows(part: str, separator: str) -> Rows:
        lines = io.StringIO(part, newline="")
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))

    # Whole lines, as an expression matrix can have very long ones.
    start = "".join(islice(io.StringIO(text[:5_000_000], newline=""), 100))

    def regularity(separator: str) -> tuple[int, int]:
        # The true separator gives the most rows of one width; a decimal comma misses the header.
        widths = Counter(len(row) for row in rows(start, separator) if len(row) > 1)
        return max(((number, width) for width, number in widths.items()), default=(0, 0))

    return rows(text, max("\t;,|", key=regularity))
