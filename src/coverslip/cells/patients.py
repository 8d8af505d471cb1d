"""From slides' scores to one row a patient, and what those rows show."""

from itertools import combinations

import numpy as np
import pandas as pd

from coverslip.cells.scores import IEL
from coverslip.stats.comparisons import holm

_KEYS = ["cell_class", "region", "radius_um"]
_FEWEST = 5


def _column(cell_class: str, region: str, radius_um: float) -> str:
    return "_".join([*cell_class.casefold().split(), region, f"{radius_um:g}um"])


def pooled(scores: pd.DataFrame, patients: pd.Series) -> pd.DataFrame:
    """By patient and key: the score and density, with the slides weighted by their tumour cells."""
    values, weights = scores[["score", "per_mm2"]], scores["tumour_cells"]
    keys = [scores["sample"].map(patients).rename("patient"), *(scores[key] for key in _KEYS)]
    top, bottom = (
        own.mul(weights, axis=0).groupby(keys, sort=False).sum() for own in (values, values.notna())
    )
    return top / bottom.where(bottom > 0)


def heterogeneity(scores: pd.DataFrame, windows: pd.DataFrame, patients: pd.Series) -> pd.DataFrame:
    """patient, sample, across, cell_class, radius_um, parts, cv."""
    whole = scores[scores["region"] == "whole"].assign(patient=scores["sample"].map(patients))
    own = whole.groupby(["patient", "cell_class", "radius_um"], sort=False)["score"]
    slides = pd.DataFrame({"parts": own.count(), "cv": own.std() / own.mean()}).reset_index()
    slides = slides[slides["parts"] > 1].assign(across="slides")
    windows = windows.assign(patient=windows["sample"].map(patients), across="windows")
    return pd.concat([windows, slides])[
        ["patient", "sample", "across", "cell_class", "radius_um", "parts", "cv"]
    ]


def patient_table(
    by_patient: pd.Series, spreads: pd.DataFrame, slides: pd.DataFrame, patients: pd.Series
) -> pd.DataFrame:
    """Columns with no value at all are left out."""
    spread = spreads.groupby(["patient", "cell_class", "across", "radius_um"], sort=False)[
        "cv"
    ].mean()
    values = pd.concat([by_patient, spread]).rename_axis(["patient", *_KEYS])
    parts = values.groupby(_KEYS, sort=False)
    wide = pd.DataFrame({_column(*key): own.droplevel(_KEYS) for key, own in parts})
    own = slides.groupby(slides["sample"].map(patients))
    facts = pd.DataFrame({"slides": own.size(), "tumour_cells": own["tumour_cells"].sum()})
    facts = facts.join(own[list(slides.filter(like="lymph"))].mean())
    return facts.join(wide.dropna(axis=1, how="all")).rename_axis("patient").reset_index()


def _corrected(rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.assign(p_holm=holm(table["p"].to_numpy())) if rows else table


def front_against_centre(by_patient: pd.Series) -> pd.DataFrame:
    """Wilcoxon's signed-rank test."""
    from scipy.stats import wilcoxon

    rows = []
    for (name, radius), own in by_patient.groupby(["cell_class", "radius_um"], sort=False):
        pairs = own.droplevel([1, 3]).unstack().reindex(columns=["front", "centre"]).dropna()
        if len(pairs) >= _FEWEST and (gaps := pairs["front"] - pairs["centre"]).any():
            rows.append(
                {"cell_class": name, "radius_um": radius, "patients": len(pairs)}
                | pairs.median().to_dict()
                | {"higher_at_front": np.mean(gaps > 0), "p": wilcoxon(gaps).pvalue}
            )
    return _corrected(rows)


def correlations(by_patient: pd.Series) -> pd.DataFrame:
    """Spearman's, between each two classes in one region and radius."""
    from scipy.stats import spearmanr

    rows = []
    is_iel = by_patient.index.get_level_values("cell_class") == IEL
    for (region, radius), own in by_patient[~is_iel].groupby(["region", "radius_um"], sort=False):
        # Intraepithelial lymphocytes have one radius, and stand beside every other.
        beside = by_patient[is_iel & (region == "whole")]
        wide = pd.concat([own, beside]).droplevel([2, 3]).unstack()
        for first, second in combinations(wide, 2):
            pairs = wide[[first, second]].dropna()
            if len(pairs) >= _FEWEST and pairs.nunique().min() > 1:
                rho, p = spearmanr(pairs)
                names = {"region": region, "radius_um": radius, "first": first, "second": second}
                rows.append(names | {"patients": len(pairs), "rho": rho, "p": p})
    return _corrected(rows)
