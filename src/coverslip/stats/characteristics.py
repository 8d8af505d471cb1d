"""The table of patients' characteristics with which a paper starts."""

import numpy as np
import pandas as pd

_LEVELS_SHOWN = 8


def _p_value(values: pd.Series, groups: pd.Series) -> float:
    from scipy import stats

    known = values.notna()
    values, groups = values[known], groups[known]
    if values.nunique() < 2 or groups.nunique() < 2:
        return np.nan
    if values.dtype.kind == "f":
        return stats.kruskal(*(own for _, own in values.groupby(groups))).pvalue
    counts = pd.crosstab(values, groups)
    return (stats.fisher_exact if counts.shape == (2, 2) else stats.chi2_contingency)(counts).pvalue


def association(one: pd.Series, other: pd.Series) -> dict[str, object]:
    """Spearman's test for two numbers, and else that of the characteristics."""
    from scipy.stats import spearmanr

    both = pd.concat([one, other], axis=1).dropna()
    numeric = [own for _, own in both.items() if own.dtype.kind == "f"]
    if len(numeric) == 2 and both.nunique().min() > 1:
        rho, p = spearmanr(both)
        return {"n": len(both), "test": "Spearman", "rho": rho, "p": p}
    values, groups = sorted((own for _, own in both.items()), key=lambda own: own.dtype.kind != "f")
    test = (
        "Kruskal-Wallis" if numeric else "Fisher" if (both.nunique() == 2).all() else "chi-squared"
    )
    return {"n": len(both), "test": test, "rho": np.nan, "p": _p_value(values, groups)}


def _summaries(values: pd.Series, levels: list[str]) -> dict[str, str]:
    def share(rows: pd.Series) -> str:
        return f"{rows.sum():,} ({rows.mean():.0%})"

    if values.dtype.kind == "f":
        low, middle, high = values.quantile([0.25, 0.5, 0.75])
        cells = {"median (quartiles)": f"{middle:.4g} ({low:.4g} to {high:.4g})"}
    else:
        cells = {level: share(values == level) for level in levels}
        cells["(others)"] = share(values.notna() & ~values.isin(levels))
    return cells | {"(missing)": share(values.isna())}


def characteristics(traits: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """One row of `traits` a patient. Gives characteristic, level, group, summary and p."""
    everyone = pd.Series(True, groups.index)
    columns = [("all", everyone), *((name, groups == name) for name in groups.unique())]
    columns = columns if len(columns) > 2 else columns[:1]
    rows = [("Patients", "", group, f"{own.sum():,}", np.nan) for group, own in columns]
    for name in traits:
        values, p = traits[name], _p_value(traits[name], groups)
        levels = sorted(values.dropna().sort_values().value_counts().index[:_LEVELS_SHOWN])
        present = [k for k, v in _summaries(values, levels).items() if v != "0 (0%)"]
        cells = {group: _summaries(values[own], levels) for group, own in columns}
        rows += [(str(name), level, g, cells[g][level], p) for level in present for g in cells]
    return pd.DataFrame(rows, columns=["characteristic", "level", "group", "summary", "p"])
