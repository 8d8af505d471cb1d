"""Selecting rows. Conditions are parsed, never evaluated as code."""

import csv
import operator
import re

import pandas as pd

from coverslip.cohort.table import Table, is_missing, numbers
from coverslip.errors import CoverslipError, suggest

_CONDITION = re.compile(
    r"(.+?)\s*(==|!=|<=|>=|=|<|>|\snot\s+in\s|\sin\s(?!.*[=<>]))\s*(.*)", re.I | re.S
)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _one_of(cells: pd.Series, text: str, context: str) -> pd.Series:
    text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    quote = "'" if text.startswith("'") else '"'
    values = next(csv.reader([text], skipinitialspace=True, quotechar=quote)) or [""]
    words, amounts = (
        cells.str.casefold(),
        pd.to_numeric(cells.str.replace(",", "."), errors="coerce"),
    )
    chosen = pd.Series(False, cells.index)
    for value in map(str.strip, values):
        same = words == value.casefold() if value else is_missing(cells)
        if not same.any():  # 1 for 01 or 1.0
            same = amounts == pd.to_numeric(value, errors="coerce")
        if value and not same.any():
            choices = sorted(set(cells) - {""})
            raise CoverslipError(f"{context}: no row has {value!r}. {suggest(value, choices)}")
        chosen |= same
    return chosen


def _parse(table: Table, condition: str, flag: str) -> tuple[str, str, str, str]:
    context = f"{table.name}: {flag} {condition!r}"
    parts = _CONDITION.fullmatch(condition.strip())
    if not parts or "\n" in condition:
        raise CoverslipError(f"{context} is not of the form COL=a,b or COL!=a,b or COL>=N.")
    name, sign, text = parts[1].strip("`'\" "), " ".join(parts[2].lower().split()), parts[3]
    return context, table.find(name, flag), sign, text


def rows_unknown(table: Table, condition: str, flag: str) -> pd.Series:
    """Those whose cell is missing, unless the condition asks just that."""
    _, column, _, text = _parse(table, condition, flag)
    return is_missing(table.cells[column]) & bool(text.strip())


def rows_where(table: Table, condition: str, flag: str = "--where") -> pd.Series:
    context, column, sign, text = _parse(table, condition, flag)
    if sign not in _ORDERINGS:
        chosen = _one_of(table.cells[column], text, context)
        return ~chosen if sign in ("!=", "not in") else chosen
    try:
        limit = float(text)
    except ValueError:
        raise CoverslipError(
            f"{context}: {text!r} is not a number. Give one condition to each {flag}."
        ) from None
    return _ORDERINGS[sign](numbers(table.cells[column], table.name), limit)
