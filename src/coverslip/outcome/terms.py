"""Each covariate as the columns of a model, with the unit that its ratio is for."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverslip.cohort.link import Cohort
from coverslip.cohort.table import Table
from coverslip.cohort.traits import as_groups, holds_numbers, one_value, whole_number
from coverslip.errors import CoverslipError, some, suggest
from coverslip.settings.outcomes import OutcomeSettings

# The scores of `cells score` and `run` have no natural unit.
_OUR_SCORES = re.compile(r".*(_(whole|front|centre|windows|slides)_[\d.]+um|_percentile)")
# The codes of these have no order, so a ratio for each unit would mean nothing.
_UNORDERED = re.compile(
    r"(site|centre|center|hospital|scanner|batch|cohort|race|ethnicity|histology|subtype)"
    r"[ _.-]?(id|code|no|number)?",
    re.IGNORECASE,
)
_MOST_LEVELS = 30
_UNKNOWN_CODES = (-9999, -999, -99, -9, 9, 99, 999, 9999)
_ANSWERS = {"y": "yes", "yes": "yes", "true": "yes", "n": "no", "no": "no", "false": "no"}


@dataclass(frozen=True)
class Covariate:
    name: str
    columns: pd.DataFrame
    """By patient, a column for each term. NaN where it is missing."""
    unit: str
    groups: pd.Series
    """For its survival curves."""


def _choices(table: Table, pairs: list[str], flag: str, covariates: list[str]) -> dict[str, str]:
    found = {}
    for pair in pairs:
        name, _, value = (part.strip() for part in pair.partition("="))
        if not value or (column := table.find(name, flag)) not in covariates:
            raise CoverslipError(f"{flag} {pair}: give COL=VALUE, where COL is a --covariate.")
        found[column] = value
    return found


def _amount(text: str, words: dict[str, float], flag: str) -> float:
    try:
        amount = words[text.casefold()] if text.casefold() in words else float(text)
    except ValueError:
        amount = np.nan
    if not np.isfinite(amount) or (flag == "--per" and amount <= 0):
        raise CoverslipError(
            f"{flag} takes a number or {some(words)} after the column, not {text!r}."
        )
    return amount


def _levels(name: str, values: pd.Series, asked: str | None, table: Table) -> Covariate:
    values = values.str.normalize("NFKC").str.rstrip(".")
    if values.dropna().str.casefold().isin(_ANSWERS).all():
        values = values.str.casefold().map(_ANSWERS)
        asked = _ANSWERS.get((asked or "no").casefold(), asked)
    sizes = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(sizes) > _MOST_LEVELS:
        raise CoverslipError(
            f"{table.name}: {name!r} has {len(sizes):,} levels, past the limit of {_MOST_LEVELS}. "
            "Group them, or give it as --strata."
        )
    spelling = {level.casefold(): level for level in sizes.index}
    baseline = spelling.get(whole_number(asked).casefold().rstrip(".")) if asked else sizes.index[0]
    if baseline is None:
        raise CoverslipError(
            f"{table.name}: {name!r} has no level {asked!r}. {suggest(asked or '', sizes.index)}"
        )
    columns = {f"{name}={level}": values == level for level in sorted(sizes.index.drop(baseline))}
    known = pd.DataFrame(columns, dtype=float).where(values.notna(), axis=0)
    return Covariate(name, known, f"against {baseline}", values)


def _number(name: str, values: pd.Series, cut: str | None, per: str | None) -> Covariate:
    if cut:
        limit = _amount(cut, {"median": values.median()}, "--cut")
        above = (values > limit).astype(float).where(values.notna())
        groups = above.map({0: f"up to {limit:.4g}", 1: f"over {limit:.4g}"})
        return Covariate(name, above.to_frame(name), f"over {limit:.4g} against the rest", groups)
    per = per or ("sd" if _OUR_SCORES.fullmatch(name) else "1")
    step = _amount(per, {"sd": values.std()}, "--per")
    unit = (
        f"per SD ({step:.3g})"
        if per.casefold() == "sd"
        else "per unit"
        if step == 1
        else f"per {step:g} units"
    )
    return Covariate(name, (values / step).to_frame(name), unit, as_groups(values))


def _refuse_unknown_codes(values: pd.Series, table: Table) -> None:
    coded = values.isin(_UNKNOWN_CODES)
    low, high = values[~coded].min(), values[~coded].max()
    far = values[coded & ((values - (low + high) / 2).abs() > 3 * (high - low))]
    if len(far) and high > low:
        raise CoverslipError(
            f"{table.name}: {values.name!r} holds {far.iloc[0]:g}, far from its other values, as "
            "a code for unknown does. Empty those cells, or keep them with --per COL=1."
        )


def read_column(
    cohort: Cohort, column: str, patients: pd.Index, as_number: bool | None = None
) -> pd.Series:
    as_number = holds_numbers(cohort, column) if as_number is None else as_number
    values = one_value(cohort, column, "patient", as_number=as_number).reindex(patients)
    if values.nunique() < 2:
        raise CoverslipError(
            f"{cohort.table.name}: {column!r} has {'one value' if values.count() else 'no value'} "
            "among the patients with an outcome. Leave it out."
        )
    return values.rename(column)


def read_covariates(
    cohort: Cohort, patients: pd.Index, settings: OutcomeSettings
) -> list[Covariate]:
    table, found = cohort.table, []
    names = list(dict.fromkeys(table.find(name, "--covariate") for name in settings.covariate))
    if own := set(names) & {table.find(name, "--time") for name in settings.survival_columns}:
        raise CoverslipError(f"{table.name}: {some(own)} is the outcome, so it is no --covariate.")
    baselines, cuts, units = (
        _choices(table, getattr(settings, flag), f"--{flag}", names)
        for flag in ("baseline", "cut", "per")
    )
    for name in names:
        if sum(name in chosen for chosen in (baselines, cuts, units)) > 1:
            raise CoverslipError(f"Give {name!r} one of --baseline, --cut and --per.")
        by_level = name in baselines or bool(_UNORDERED.fullmatch(name))
        values = read_column(cohort, name, patients, False if by_level else None)
        # Two numbers, such as 0 and 1, keep their direction whichever is the commoner.
        coded = (
            values.dtype.kind != "f"
            and pd.to_numeric(values.dropna(), errors="coerce").notna().all()
        )
        if name in cuts or name in units or (coded and not by_level):
            values = read_column(cohort, name, patients, True)
        if values.dtype.kind == "f":
            if name not in units:
                _refuse_unknown_codes(values, table)
            found.append(_number(name, values, cuts.get(name), units.get(name)))
        else:
            found.append(_levels(name, values, baselines.get(name), table))
    return found
