"""The tables of ratios: alone, together, and within subgroups."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pandas as pd

from coverslip.outcome.terms import Covariate
from coverslip.stats.characteristics import association
from coverslip.stats.comparisons import holm
from coverslip.stats.hazards import Hazards, Sample

_LEADING = ["term", "unit", "hr", "ci_low", "ci_high", "p", "n", "events"]
NO_EVENTS = "no event among the complete cases"


def _design(covariates: list[Covariate]) -> tuple[np.ndarray, list[list[int]]]:
    """And each covariate's columns in it."""
    ends = np.cumsum([0, *(own.columns.shape[1] for own in covariates)])
    groups = [list(range(*span)) for span in pairwise(ends)]
    return np.hstack([own.columns.to_numpy(float) for own in covariates]), groups


def ratios(covariates: list[Covariate], sample: Sample, rows: np.ndarray) -> pd.DataFrame:
    """One model, on those of `rows` that have every covariate."""
    x = _design(covariates)[0]
    rows = rows & np.isfinite(x).all(axis=1)
    terms = [(term, own.unit, own.name) for own in covariates for term in own.columns]
    table = pd.DataFrame(terms, columns=["term", "unit", "covariate"])
    table = table.assign(n=rows.sum(), events=sample.event[rows].sum())
    if sample.event[rows].any():
        model = Hazards(x[rows], sample[rows])
        table = table.join(model.ratios())
        table["ph_p"] = model.proportionality().reindex(table.index).where(table["flag"] == "")
        table = table.assign(log_likelihood=model.fit.log_likelihood, c_index=model.concordance())
    else:
        table["flag"] = NO_EVENTS
    more = ["covariate", "coef", "se", "ph_p", "log_likelihood", "c_index", "flag"]
    return table.reindex(columns=[*_LEADING, *more])


def cox_table(covariates: list[Covariate], sample: Sample) -> pd.DataFrame:
    everyone = np.ones(len(sample.time), bool)
    alone = pd.concat(ratios([own], sample, everyone) for own in covariates)
    parts = {"univariable": alone, "multivariable": ratios(covariates, sample, everyone)}
    return pd.concat(parts, names=["model"]).reset_index("model").reset_index(drop=True)


def _interactions(
    covariates: list[Covariate], sample: Sample, groups: pd.Series
) -> dict[str, float]:
    """Does a covariate's effect differ between the groups? Each has its own baseline hazard."""
    (x, columns), group = _design(covariates), pd.factorize(groups)[0]
    rows = (group >= 0) & np.isfinite(x).all(axis=1)
    if not sample.event[rows].any():
        return {}
    within = replace(sample, strata=sample.strata * (group.max() + 1) + group)[rows]
    x, members = x[rows], group[rows, None] == np.arange(1, group.max() + 1)
    shared = Hazards(x, within)
    return {
        covariate.name: Hazards(np.c_[x, *(x[:, [c]] * members for c in own)], within).gain_over(
            shared
        )
        for covariate, own in zip(covariates, columns, strict=True)
    }


def subgroup_table(
    covariates: list[Covariate], sample: Sample, subgroups: dict[str, pd.Series]
) -> pd.DataFrame:
    """The multivariable model within each group."""
    tables = []
    for column, groups in subgroups.items():
        if others := [own for own in covariates if own.name != column]:
            tests = _interactions(others, sample, groups)
            for name in sorted(groups.dropna().unique()):
                table = ratios(others, sample, (groups == name).to_numpy())
                table = table.assign(interaction_p=table["covariate"].map(tests).astype(float))
                tables.append(
                    pd.DataFrame({"column": column, "group": name}, table.index).join(table)
                )
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def association_table(
    values: dict[str, pd.Series], first: list[str], second: list[str]
) -> pd.DataFrame:
    pairs = {
        frozenset(pair): pair
        for pair in reversed(list(product(first, second)))
        if len(set(pair)) == 2
    }
    rows = [
        {"covariate": a, "feature": b} | association(values[a], values[b])
        for a, b in reversed(pairs.values())
    ]
    table = pd.DataFrame(rows, columns=["covariate", "feature", "n", "test", "rho", "p"]).dropna(
        subset="p"
    )
    return table.assign(p_holm=holm(table["p"].to_numpy(float)))
