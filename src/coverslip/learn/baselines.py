"""What site or clinical columns predict, alone and with a slide's score, on the same folds."""

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.learn.imbalance import priors_of
from coverslip.learn.linear import apply_linear, fit_linear
from coverslip.learn.rounds import score_rounds
from coverslip.learn.validation import Applied, Validation
from coverslip.stats.intervals import Scores


def _design(traits: pd.DataFrame, learning: np.ndarray) -> np.ndarray:
    """Numbers in SDs, with a gap filled by the mean; a column for each level; all by `learning`."""
    columns = []
    for _, values in traits.items():
        if values.dtype.kind == "f":
            known = values[learning]
            scaled = (values - known.mean()) / (known.std() if known.std() > 0 else np.inf)
            # Two SDs are about the step from one level to another.
            columns += [scaled.fillna(0) / 2, values.isna()]
        else:
            levels = values.fillna("")
            columns += [levels == level for level in levels[learning].unique()]
    design = np.column_stack(columns).astype(float)
    return design - design[learning].mean(axis=0)


def _with_slide(design: np.ndarray, one: Applied) -> np.ndarray:
    """Training rows bring the scores of inner models, which did not learn from them."""
    assert one.fitted
    scores = np.full((len(design), one.output.scores.shape[1]), np.nan)
    scores[one.round.learning], scores[one.round.held] = one.fitted.unseen, one.output.scores
    if scores.shape[1] > 1:
        scores = scores - scores.mean(axis=1, keepdims=True)
    return np.c_[design, _design(pd.DataFrame(scores), one.round.learning)[:, ::2]]


def baseline(
    target: Target, traits: pd.DataFrame, like: Validation, seed: int, *, with_slide: bool = False
) -> dict[str, Scores]:
    """A ridge model of `traits`, in the rounds of `like`, and perhaps of its score too."""
    predicted, truth = [], target.truth
    for one in like.applied:
        rows, design = one.round.learning, _design(traits, one.round.learning)
        design = _with_slide(design, one) if with_slide else design
        as_it_is = np.zeros(design.shape[1]), np.ones(design.shape[1])
        fitted = fit_linear(
            design[rows], truth[rows], target.patients[rows], one.round.seed, as_it_is
        )
        scores = apply_linear(fitted.tensors, design[one.round.held])
        predicted.append((one.round, scores, priors_of(truth[rows])))
    return score_rounds(target, predicted, seed, like.scores["cv"].held_out.by_size)
