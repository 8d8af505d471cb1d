"""Splits that keep each patient whole."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.errors import CoverslipError, count, some

# Training sets one patient of each class aside, to stop early or to choose a penalty.
MIN_TRAINING_PATIENTS = 2
_MANY_CLASSES = 12
_ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("val", "valid", "validation"), "val")


@dataclass(frozen=True)
class Splits:
    fold: np.ndarray
    """Each unit's fold number. Those of the test set have none: -1."""
    stopping: np.ndarray | None = None
    """The user's validation units, on which the final model stops early."""

    @property
    def test(self) -> np.ndarray:
        return self.fold < 0

    @property
    def numbers(self) -> list[int]:
        return np.unique(self.fold[~self.test]).tolist()


def deal_folds(labels: np.ndarray, patients: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Deal shuffled patients to the folds, class by class. The rows' order does not matter."""
    names, patient = np.unique(patients, return_inverse=True)
    has = np.zeros((len(names), labels.max() + 1), bool)
    has[patient, labels] = True
    # A patient with several labels is dealt with the rarest, which most needs spreading.
    rarity = has.sum(axis=0).argsort(kind="stable")
    stratum = has[:, rarity].argmax(axis=1)
    fold = np.empty(len(names), int)
    held, sizes = np.zeros((folds, has.shape[1]), int), np.zeros(folds, int)
    for one in np.lexsort((np.random.default_rng(seed).permutation(len(names)), stratum)):
        fold[one] = emptiest = np.lexsort((sizes, held[:, rarity[stratum[one]]]))[0]
        held[emptiest] += has[one]
        sizes[emptiest] += 1
    return fold[patient]


def inner_folds(labels: np.ndarray, patients: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Folds within the training patients: fewer if need be, so that each holds every class."""
    rarest = min(len(np.unique(patients[labels == c])) for c in np.unique(labels))
    return deal_folds(labels, patients, max(min(folds, rarest), 2), seed)


def _require_patients(target: Target, rows: np.ndarray, needed: int, where: str) -> None:
    sizes = target.units[rows].groupby("label")["patient"].nunique()
    sizes = sizes.reindex(target.classes, fill_value=0)
    if (sizes < needed).any():
        if len(sizes) > _MANY_CLASSES and pd.to_numeric(sizes.index, errors="coerce").notna().all():
            raise CoverslipError(
                f"{target.table_name}: {target.name!r} holds {len(sizes)} different numbers, and "
                "Coverslip predicts classes. Group them into a new column."
            )
        short = some(
            f"{name!r} has {count(n, 'patient')}" for name, n in sizes.items() if n < needed
        )
        fewer = f"use --folds {sizes.min()}, " if sizes.min() >= 3 else ""
        raise CoverslipError(
            f"{target.table_name}: too few patients in a class of {target.name!r}: {short}, and "
            f"{where} needs {needed} of each. Add patients, {fewer}merge classes or clear labels."
        )


def _given_splits(target: Target, folds: int, seed: int) -> Splits:
    given = target.units["split"].str.casefold()
    given = given.map(lambda value: _ROLES.get(value, value))
    torn = given.groupby(target.patients).nunique().loc[lambda number: number > 1]
    if len(torn):
        raise CoverslipError(
            f"{target.table_name}: --split puts {count(len(torn), 'patient')} on two sides "
            f"({some(torn.index)}), which inflates the results. Split by patient."
        )
    test = (given == "test").to_numpy()
    numbers = given[~test].str.extract(r"^(?:fold[ _-]?)?(\d{1,6})$")[0]
    fold = np.full(len(given), -1)
    if numbers.notna().all() and numbers.astype(int).nunique() > 1:
        fold[~test] = numbers.astype(int)
        return Splits(fold)
    if not given.isin(_ROLES).all() or not (given == "train").any():
        raise CoverslipError(
            f"{target.table_name}: --split holds {some(sorted(given.unique()), 8)}. "
            "It takes two or more fold numbers, or train, val and test."
        )
    fold[~test] = _dealt(target, ~test, folds, seed)
    stopping = (given == "val").to_numpy()
    _require_patients(target, (given == "train").to_numpy(), MIN_TRAINING_PATIENTS, "training")
    return Splits(fold, stopping if stopping.any() else None)


def _dealt(target: Target, rows: np.ndarray, folds: int, seed: int) -> np.ndarray:
    _require_patients(target, rows, folds, f"{folds}-fold cross-validation")
    return deal_folds(target.labels[rows], target.patients[rows], folds, seed)


def make_splits(target: Target, folds: int, seed: int) -> Splits:
    if "split" in target.units:
        splits = _given_splits(target, folds, seed)
    else:
        splits = Splits(_dealt(target, np.ones(len(target.units), bool), folds, seed))
    for number in splits.numbers:
        training = ~splits.test & (splits.fold != number)
        _require_patients(
            target, training, MIN_TRAINING_PATIENTS, f"training without fold {number}"
        )
    if (
        pd.Series(target.labels)[~splits.test].groupby(splits.fold[~splits.test]).nunique().max()
        < 2
    ):
        raise CoverslipError(
            f"{target.table_name}: no fold of --split holds two classes of {target.name!r}, "
            "so none can be scored. Use larger folds."
        )
    return splits
