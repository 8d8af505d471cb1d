"""A model beside the people who graded the same samples."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.learn.validation import Validation
from coverslip.stats.held_out import HeldOut
from coverslip.stats.intervals import Estimate
from coverslip.stats.raters import agreement, excess_errors
from coverslip.stats.truth import Truth


@dataclass(frozen=True)
class RaterCheck:
    agreement: pd.DataFrame
    """first, second, samples, metric, of, value, ci_low, ci_high"""
    errors: pd.DataFrame
    """One row for all samples, and one within the classes."""


def _agreement(
    held_out: HeldOut, rows: pd.DataFrame, labels: pd.DataFrame, names: list[str], seed: int
) -> pd.DataFrame:
    """The last of `labels` is the model's, and the others are the same in every repeat."""
    found = []
    for first, second in combinations(labels, 2):
        of_model = second == labels.columns[-1]
        both = labels[[first, second]].notna().all(axis=1) & (of_model | rows["repeat"].eq(0))
        one, other = (pd.Index(names).get_indexer(labels[own][both]) for own in (first, second))
        if not len(one):
            continue
        pair = held_out[both.to_numpy()]
        truth = Truth.of_classes(one, len(names), pair.truth.kind == "grades")
        pair = replace(pair, truth=truth, predicted=other, folds=pair.folds * of_model)
        for key, estimate in agreement(pair, seed).items():
            metric, _, number = key.partition(" ")
            of = names[int(number)] if number else "all"
            found.append((first, second, rows["sample"][both].nunique(), metric, of, *estimate))
    columns = ["first", "second", "samples", "metric", "of", *Estimate._fields]
    return pd.DataFrame(found, columns=columns)


def _errors(rows: pd.DataFrame, ratings: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(
        error=rows["label"] != rows["predicted"], disputed=ratings.nunique(axis=1) > 1
    )
    samples = rows[ratings.count(axis=1) > 1].groupby("sample")
    table = samples[["patient", "label", "disputed"]].first().assign(error=samples["error"].mean())
    facts: dict[str, object] = {}
    for name, own in (("disputed", table["disputed"]), ("agreed", ~table["disputed"])):
        facts |= {name: int(own.sum()), f"{name}_errors": table["error"][own].mean()}
    error, disputed, patients = (table[c].to_numpy() for c in ("error", "disputed", "patient"))
    strata = {"all": np.zeros(len(table)), "class": table["label"].to_numpy()}
    return pd.DataFrame(
        {"within": name} | facts | excess_errors(error, disputed, patients, own)._asdict()
        for name, own in strata.items()
    )


def check_raters(target: Target, validation: Validation, split: str, seed: int) -> RaterCheck:
    rows = validation.rows[split]
    ratings = target.ratings.reindex(rows["sample"]).set_axis(rows.index)
    labels = ratings.assign(**{validation.name: rows["predicted"]})
    return RaterCheck(
        _agreement(validation.scores[split].held_out, rows, labels, target.scale, seed),
        _errors(rows, ratings),
    )
