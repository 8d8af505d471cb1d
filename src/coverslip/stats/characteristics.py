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
