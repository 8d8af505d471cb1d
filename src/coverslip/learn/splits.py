"""Splits that keep each patient whole."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.errors import CoverslipError, count, some
from coverslip.settings.study import MAX_FOLDS, Study
from coverslip.stats.truth import Truth

# Training sets one patient of each class aside, to stop early or to choose a penalty.
MIN_TRAINING_PATIENTS = 2
_PATIENTS_FOR_A_NUMBER = 3  # in the place of one: a correlation needs that many
_MANY_CLASSES = 12
_ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("val", "valid", "validation"), "val")


@dataclass(frozen=True)
class Splits:
    folds: np.ndarray
    """(repeats, units): each unit's fold number. Those of the test set have none: -1."""
    origin: str
    """In words."""
    stopping: np.ndarray | None = None
    """The user's validation units, on which the final model stops early."""
    by_site: bool = False

    @property
    def test(self) -> np.ndarray:
        return self.folds[0] < 0

    @property
    def numbers(self) -> list[int]:
        return np.unique(self.folds[0, ~self.test]).tolist()


def _patient_strata(labels: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's patient, each patient's labels, and the place of the rarest of those."""
    names, patient = np.unique(patients, return_inverse=True)
    has = np.zeros((len(names), labels.max() + 1), bool)
    has[patient, labels] = True
    has = has[:, has.sum(axis=0).argsort(kind="stable")]
    return patient, has, has.argmax(axis=1)


def deal_folds(labels: np.ndarray, patients: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Deal shuffled patients to the folds, class by class. The rows' order does not matter."""
    # A patient with several labels is dealt with the rarest, which most needs spreading.
    patient, has, stratum = _patient_strata(labels, patients)
    fold = np.empty(len(has), int)
    held, sizes = np.zeros((folds, has.shape[1]), int), np.zeros(folds, int)
    for one in np.lexsort((np.random.default_rng(seed).permutation(len(has)), stratum)):
        fold[one] = emptiest = np.lexsort((sizes, held[:, stratum[one]]))[0]
        held[emptiest] += has[one]
        sizes[emptiest] += 1
    return fold[patient]


def hold_out(labels: np.ndarray, patients: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Mark that share of each class's patients, and at least one."""
    patient, has, stratum = _patient_strata(labels, patients)
    shuffled, chosen = np.random.default_rng([seed, 1]).permutation(len(has)), []
    for own in (shuffled[stratum[shuffled] == number] for number in np.unique(stratum)):
        chosen += own[: max(round(share * len(own)), 1)].tolist()
    return np.isin(patient, chosen)


def inner_folds(truth: Truth, patients: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Folds within the training patients: fewer if need be, so that each holds every class."""
    strata = truth.strata
    rarest = min(len(np.unique(patients[strata == c])) for c in np.unique(strata))
    return deal_folds(strata, patients, max(min(folds, rarest), 2), seed)


def _require_patients(target: Target, rows: np.ndarray, needed: int, where: str) -> None:
    if not target.classes:
        survival = target.kind == "survival"
        found = len(set(target.patients[rows & target.truth.events]))
        if found < (needed := needed if survival else needed * _PATIENTS_FOR_A_NUMBER):
            raise CoverslipError(
                f"{target.table_name}: {target.title} has {count(found, 'patient')} with "
                f"{'an event' if survival else 'a value'}, and {where} needs {needed}. "
                "Add patients, or use fewer --folds."
            )
        return
    sizes = target.units[rows].groupby("label")["patient"].nunique()
    sizes = sizes.reindex(target.classes, fill_value=0)
    if (sizes < needed).any():
        if len(sizes) > _MANY_CLASSES and pd.to_numeric(sizes.index, errors="coerce").notna().all():
            raise CoverslipError(
                f"{target.table_name}: {target.title} holds {len(sizes)} different numbers. "
                "Pass --regression, or group them into classes in a new column."
            )
        short = some(
            f"{name!r} has {count(n, 'patient')}" for name, n in sizes.items() if n < needed
        )
        fewer = f"use --folds {sizes.min()}, " if sizes.min() >= 3 else ""
        raise CoverslipError(
            f"{target.table_name}: too few patients in a class of {target.title}: {short}, and "
            f"{where} needs {needed} of each. Add patients, {fewer}merge classes or clear labels."
        )


def _require_whole(target: Target, sides: pd.Series, flag: str) -> None:
    torn = sides.groupby(target.patients).nunique().loc[lambda number: number > 1]
    if len(torn):
        raise CoverslipError(
            f"{target.table_name}: {flag} puts {count(len(torn), 'patient')} on two sides "
            f"({some(torn.index)}), which inflates the results. Split by patient."
        )


def _roles(target: Target) -> pd.Series:
    """Each unit's fold number, or train, val or test, as the user's column has it."""
    given = target.units["split"].str.casefold().map(lambda value: _ROLES.get(value, value))
    given = given.str.replace(r"^(?:fold[ _-]?)?0*(\d{1,6})$", r"\1", regex=True)
    _require_whole(target, given, "--split")
    rest = given[given != "test"]
    numbered = rest.str.fullmatch(r"\d{1,6}").all() and rest.nunique() > 1
    if not numbered and not (given.isin(_ROLES).all() and (given == "train").any()):
        raise CoverslipError(
            f"{target.table_name}: --split holds {some(sorted(given.unique()), 8)}. "
            "It takes two or more fold numbers, or train, val and test."
        )
    return given


def _new_to_the_encoder(target: Target, given: np.ndarray) -> np.ndarray:
    """The user's test set, or else all the patients that hardening did not see."""
    seen = target.units["hardened"].to_numpy(bool)
    test = given if given.any() else ~seen
    truth, patients = target.truth[test], target.patients
    if (test & seen).any():
        fault = f"{some(sorted(set(patients[test & seen])), 3)} of the test set among them"
    elif len(set(truth.values)) < 2 or not truth.events.any():
        fault = f"which leaves too few to test {target.title}"
    else:
        return test
    raise CoverslipError(
        f"{target.table_name}: the encoder was hardened on {len(set(patients[seen])):,} of these "
        f"{len(set(patients)):,} patients, {fault}. Harden it on other slides, or with a larger "
        "--holdout, and let `run` choose the test set. If ids merely clash, give these a prefix."
    )


def _test_set(target: Target, study: Study, roles: pd.Series) -> np.ndarray:
    given = (roles == "test").to_numpy()
    if given.any() and (study.holdout or study.external):
        raise CoverslipError(
            f"{target.table_name}: --split names a test set. Leave out --holdout and --external."
        )
    if study.external:
        _require_whole(target, target.units["external"], "--external")
        given = target.units["external"].to_numpy(bool)
    if "hardened" in target.units:
        return _new_to_the_encoder(target, given)
    if study.holdout:
        return hold_out(target.truth.strata, target.patients, study.holdout, study.seed)
    return given


def _site_folds(target: Target, rows: np.ndarray) -> np.ndarray:
    _require_whole(target, target.sites, "--leave-site-out")
    names, fold = np.unique(target.sites[rows], return_inverse=True)
    if not 2 <= len(names) <= MAX_FOLDS:
        raise CoverslipError(
            f"{target.table_name}: --leave-site-out takes 2 to {MAX_FOLDS} sites, and "
            f"{target.title} has {len(names):,}. Group them in a new column."
        )
    return fold


def _require_sound(target: Target, splits: Splits) -> None:
    truth = target.truth
    folds = (truth[splits.folds[0] == number] for number in splits.numbers)
    if not any(len(set(own.values)) > 1 and own.events.any() for own in folds):
        which = "site" if splits.by_site else "fold"
        lacking = "two classes" if truth.classes else "two patients that can be ranked"
        fix = (
            "Site and label cannot be told apart"
            if splits.by_site
            else "Check the column, and any --split"
        )
        raise CoverslipError(
            f"{target.table_name}: no {which} holds {lacking} of {target.title}, so none can be "
            f"scored. {fix}."
        )
    for fold in splits.folds:
        for number in splits.numbers:
            training, where = ~splits.test & (fold != number), f"training without fold {number}"
            _require_patients(target, training, MIN_TRAINING_PATIENTS, where)


def make_splits(target: Target, study: Study) -> Splits:
    roles = _roles(target) if study.split else pd.Series("train", target.units.index)
    known = ~_test_set(target, study, roles)
    folds, stopping = np.full((study.repeats, len(known)), -1), None
    if study.leave_site_out:
        folds[:, known], origin = _site_folds(target, known), "one for each site"
    elif known.any() and roles[known].str.isdigit().all():
        folds[:, known], origin = roles[known].astype(int), f"made with column {study.split!r}"
    else:
        _require_patients(
            target,
            known,
            study.folds,
            f"{study.folds}-fold cross-validation" + " outside the test set" * (not known.all()),
        )
        strata, patients = target.truth[known].strata, target.patients[known]
        for repeat in range(study.repeats):
            folds[repeat, known] = deal_folds(strata, patients, study.folds, study.seed_of(repeat))
        origin = f"made with seed {study.seed}"
        if (roles[known] == "val").any():
            stopping = (roles == "val").to_numpy()
            _require_patients(target, known & ~stopping, MIN_TRAINING_PATIENTS, "training")
            if target.kind == "survival":
                _require_patients(target, known & stopping, 1, "stopping on val")
    splits = Splits(folds, origin, stopping, study.leave_site_out)
    _require_sound(target, splits)
    return splits
