"""Is it real? A model beside the site and the clinical columns, and within each subgroup."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.cohort.traits import as_groups
from coverslip.learn.baselines import baseline
from coverslip.learn.validation import Validation
from coverslip.stats.intervals import Estimate, Scores, score_within

SUBGROUP_COLUMNS = ["column", "group", "patients", *Estimate._fields]
_MOST_GROUPS = 30  # the largest


def _unit_rows(target: Target, validation: Validation, split: str) -> np.ndarray:
    return pd.Index(target.units["sample"]).get_indexer(validation.rows[split]["sample"])


@dataclass(frozen=True)
class SiteCheck:
    sites: int
    pure_share: float
    """Of the samples, in sites that hold only one class."""
    alone: dict[str, Scores]
    """Empty where each fold is a site, whose name then says nothing."""
    within: dict[str, Estimate]


def check_site(target: Target, validation: Validation, seed: int) -> SiteCheck:
    sites = target.sites
    pure = (
        target.units.groupby(sites)["label"].transform("nunique").eq(1).mean()
        if target.classes
        else 0
    )
    within = {
        split: score_within(
            own.held_out, sites.to_numpy(str)[_unit_rows(target, validation, split)], seed
        )
        for split, own in validation.scores.items()
    }
    by_site = validation.scores["cv"].held_out.by_size
    alone = {} if by_site else baseline(target, sites.to_frame(), validation, seed)
    return SiteCheck(sites.nunique(), float(pure), alone, within)


@dataclass(frozen=True)
class ClinicalCheck:
    columns: list[str]
    alone: dict[str, Scores]
    with_slide: dict[str, dict[str, Scores]]
    """By the pair's name, then by split."""


def check_clinical(
    target: Target, columns: list[str], validations: list[Validation], seed: int
) -> ClinicalCheck:
    traits = target.unit_traits(columns)
    both = {v.name: baseline(target, traits, v, seed, with_slide=True) for v in validations}
    return ClinicalCheck(columns, baseline(target, traits, validations[0], seed), both)


def subgroup_results(
    target: Target, columns: list[str], validation: Validation, split: str, seed: int
) -> pd.DataFrame:
    """Concordance among the patients of each group."""
    held_out, rows, found = (
        validation.scores[split].held_out,
        _unit_rows(target, validation, split),
        [],
    )
    for column, values in target.unit_traits(columns).items():
        groups = as_groups(values).iloc[rows]
        for group in sorted(groups.dropna().sort_values().value_counts().index[:_MOST_GROUPS]):
            own = held_out[(groups == group).to_numpy()]
            estimate = score_within(own, np.zeros(len(own.truth)), seed)
            found.append((column, group, len(set(own.patients)), *estimate))
    return pd.DataFrame(found, columns=SUBGROUP_COLUMNS)
