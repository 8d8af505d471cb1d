"""The rounds of a validation: who is learned from, who is predicted, and how that is scored."""

from dataclasses import dataclass

import numpy as np

from coverslip.cohort.targets import Target
from coverslip.learn.predictor import decide
from coverslip.learn.splits import Splits
from coverslip.settings.study import Study
from coverslip.stats.held_out import HeldOut
from coverslip.stats.intervals import Scores, score


@dataclass(frozen=True, eq=False)
class Round:
    split: str
    repeat: int
    fold: int | None
    """None for the final model, whose held rows are the test set, if there is one."""
    learning: np.ndarray
    held: np.ndarray
    seed: int


def rounds_of(splits: Splits, study: Study) -> list[Round]:
    """The final model comes last."""
    known = ~splits.test
    return [
        Round("cv", repeat, number, known & (fold != number), fold == number, study.seed_of(repeat))
        for repeat, fold in enumerate(splits.folds)
        for number in splits.numbers
    ] + [Round("test", 0, None, known, splits.test, study.seed)]


Predicted = tuple[Round, np.ndarray, list[float]]
"""A round, its model's scores for the held rows, and its priors."""


def score_rounds(
    target: Target, predicted: list[Predicted], seed: int, by_size: bool = False
) -> dict[str, Scores]:
    """By split. Rows are in the order of the rounds, then of the units."""
    found, truth, patients = {}, target.truth, target.patients
    for split in dict.fromkeys(one.split for one, _, _ in predicted):
        own = [entry for entry in predicted if entry[0].split == split]
        rows = [np.flatnonzero(one.held) for one, _, _ in own]
        scores, called = zip(*(decide(raw, priors) for _, raw, priors in own), strict=True)
        units = np.concatenate(rows)
        held_out = HeldOut(
            truth=truth[units],
            scores=np.concatenate(scores),
            patients=patients[units],
            folds=np.repeat(np.arange(len(own)), list(map(len, rows))),
            predicted=np.concatenate(called) if truth.classes else None,
            positive=target.classes.index(target.positive) if target.positive else None,
            follow=target.follow(np.unique(units)),
            by_size=by_size,
        )
        found[split] = score(held_out, seed)
    return found
