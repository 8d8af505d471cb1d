"""A clinical table, as text throughout, with its header found and its columns named loosely."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from coverslip.cohort.sheets import Rows, cell_text, read_sheets
from coverslip.errors import CoverslipError, some, suggest
from coverslip.store.folder import unguarded

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "<na>", "null", "#n/a", "--", "?", ".", "–", "—", "missing"}
    | {"unknown", "not reported", "not available", "not applicable", "not evaluated"}
    | {"#value!", "#ref!", "#div/0!", "#name?", "#num!"}
)
_PATIENT_COLUMNS = frozenset(
    {"patient", "patientid", "patientidentifier", "patientbarcode", "bcrpatientbarcode"}
    | {"caseid", "casesubmitterid", "casessubmitterid", "casescaseid"}
    | {"subject", "subjectid", "participant", "participantid"}
)
_HEADER_WITHIN_ROWS = 50


def loosely(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_missing(column: pd.Series) -> pd.Series:
    words = column.str.casefold()
    bracketed = words.str.fullmatch(r"\[(not .*|unknown|discrepancy|pending|completed)\]")
    # Beside plus signs, a dash is a negative result.
    dash = (words == "-") & ~words.str.fullmatch(r"\d?\++").any()
    return words.isin(_MISSING) | bracketed | dash


@dataclass(frozen=True)
class Table:
    name: str
    cells: pd.DataFrame
    """Text, indexed by the row's number in its file."""
    patient: str | None = None
    """The column on which several tables were joined."""

    def find(self, name: str, flag: str) -> str:
        """The column that the user means by `name`."""
        columns = list(self.cells.columns)
        for same in (str.strip, str.casefold, loosely):
            found = [column for column in columns if column and same(column) == same(name)]
            if len(found) == 1:
                return found[0]
            if found:
                raise CoverslipError(
                    f"{self.name}: {len(found)} columns are called {name!r} ({flag}). Rename one."
                )
        advice = suggest(name, filter(None, columns))
        raise CoverslipError(f"{self.name}: no column {name!r} ({flag}). {advice}")


def patient_columns(table: Table) -> list[str]:
    """The columns that are plainly the patient."""
    names = [name for name in table.cells.columns.unique() if loosely(name) in _PATIENT_COLUMNS]
    return [table.find(name, "--patient") for name in names]


def numbers(cells: pd.Series, table_name: str) -> pd.Series:
    """Floats, NaN where missing. A comma is a decimal point, where the column shows that it is."""
    present = cells[~is_missing(cells)].str.replace("\u2212", "-")
    commas = present[present.str.contains(",", regex=False)]
    if len(commas) and commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all():
        raise CoverslipError(
            f"{table_name}: in {cells.name!r}, the comma of {commas.iloc[0]!r} could mark decimals "
            "or thousands. Save the numbers with a decimal point and no grouping."
        )
    values = pd.to_numeric(present.str.replace(",", "."), errors="coerce").astype(float)
    if len(wrong := present[~np.isfinite(values)]):
        raise CoverslipError(
            f"{table_name}: {cells.name!r} holds {some(map(repr, wrong.unique()), 3)}, where it "
            "needs plain numbers. Correct or clear those cells."
        )
    return values.reindex(cells.index)


def clean_cell(cell: str) -> str:
    return unguarded(unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b"))


def _named_header(rows: Rows, wanted: set[str]) -> int | None:
    """The first row with the most of the wanted names, other than a comment above the header."""

    def score(number: int) -> tuple[int, bool, int]:
        row = rows[number]
        found = len(wanted & set(map(loosely, row))) if sum(map(bool, row)) > 1 else 0
        return found, bool(row) and not row[0].startswith("#"), -number

    best = max(range(min(len(rows), _HEADER_WITHIN_ROWS)), key=score, default=None)
    return best if best is not None and score(best)[0] else None


def widest_header(rows: Rows) -> int:
    """The first row that is nearly full, which passes over titles and comments."""
    top = rows[:_HEADER_WITHIN_ROWS]
    comments = sum(bool(row) and row[0].startswith("#") for row in top) > 1
    filled = [0 if comments and row and row[0][:1] == "#" else sum(map(bool, row)) for row in top]
    return next((i for i, number in enumerate(filled) if number > 0.6 * max(filled)), 0)


def read_table(path: Path, wanted: Iterable[str] = ()) -> Table:
    """Read a file. `wanted` are columns that the user named, which find the header and sheet."""
    names = set(map(loosely, wanted)) - {""}
    sheets = {
        sheet: [[clean_cell(cell) for cell in row] for row in rows]
        for sheet, rows in read_sheets(path).items()
    }
    sheets = {sheet: rows for sheet, rows in sheets.items() if any(map(any, rows))}
    if not sheets:
        raise CoverslipError(f"{path}: is empty. Give a table with a header row.")
    named = {sheet: _named_header(rows, names) for sheet, rows in sheets.items()}
    sheet = next((sheet for sheet in named if named[sheet] is not None), next(iter(sheets)))
    rows, start = sheets[sheet], named[sheet]
    start = widest_header(rows) if start is None else start
    name = f"{path} (sheet {sheet!r})" if len(sheets) > 1 else str(path)

    header, body = rows[start], {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if any(row[len(header) :]):
            raise CoverslipError(
                f"{name}: row {number} has {len(row)} cells, and the header has {len(header)}. "
                "Name every column, and put quotes around text that holds the separator."
            )
        if any(row) and row != header:
            body[number] = (row + [""] * len(header))[: len(header)]
    if not body:
        raise CoverslipError(f"{name}: has a header but no rows.")
    cells = pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str)
    return Table(name, cells)


def table_from_frame(frame: pd.DataFrame, name: str) -> Table:
    frame = frame.reset_index(drop=not any(frame.index.names))
    cells = frame.astype(object).map(lambda value: clean_cell(cell_text(value))).astype(str)
    cells.columns = [clean_cell(str(column)) for column in frame.columns]
    return Table(name, cells.set_axis(range(2, len(frame) + 2)))
