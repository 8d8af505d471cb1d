"""Columns that describe a sample without being predicted: site, covariates and subgroups."""

import re

import pandas as pd

from coverslip.cohort.link import Cohort, commonest_spelling
from coverslip.cohort.table import is_missing, numbers
from coverslip.errors import CoverslipError, some

_FEW_LEVELS = 10


def whole_number(text: str) -> str:
    return re.sub(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", text)


def one_value(cohort: Cohort, column: str, unit: str, *, as_number: bool = False) -> pd.Series:
    """The column's value for each unit that has one. A unit's rows must agree."""
    values = cohort.values(column)
    if as_number:
        values = numbers(values, cohort.table.name).dropna()
    else:
        values = commonest_spelling(values[~is_missing(values)].map(whole_number))
    lines = cohort.links.loc[values.index].assign(value=values)
    torn = lines[lines.groupby(unit)["value"].transform("nunique") > 1]
    for name, rows in torn.groupby(unit):
        fix = ", or give each file a row and pass --level sample" if unit == "patient" else ""
        raise CoverslipError(
            f"{cohort.table.name}: rows {some(sorted(set(rows['row'])))} give {unit} {name} "
            f"different values of {column!r} ({some(rows['value'].unique())}). Correct them{fix}."
        )
    return lines.groupby(unit)["value"].first()


def holds_numbers(cohort: Cohort, column: str) -> bool:
    """A stray word among many numbers is then an error, not a reason to make each a level."""
    cells = cohort.values(column)
    cells = cells[~is_missing(cells)]
    if cells.nunique() <= _FEW_LEVELS:
        plain = cells.str.fullmatch(r"[-+\u2212]?\d*[.,]?\d+")
        return bool(plain.all() and cells.map(whole_number).nunique() > 2)
    # Also as in "(0.5)", "12%" and "65 years", but not codes such as "2K".
    return bool(cells.str.fullmatch(r"\W*\d[\d.,]*(?:[eE][-+]?\d+)?(?:\W.*)?").mean() >= 0.8)


def as_groups(values: pd.Series) -> pd.Series:
    """Levels as they are. Many numbers are cut at their median."""
    if values.dtype.kind != "f":
        return values
    if values.nunique() <= _FEW_LEVELS:
        return values.map("{:g}".format, na_action="ignore")
    cut = values.median()
    shown = float(f"{cut:.4g}") if abs(cut) < 100 else cut
    return (
        (values > cut).map({True: f"over {shown:g}", False: f"up to {shown:g}"}).mask(values.isna())
    )
