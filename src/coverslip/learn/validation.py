"""The one evaluation loop: cross-validate, refit, and score a test set once."""

import time
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.bags import Bags
from coverslip.learn.familiarity import learn_familiarity
from coverslip.learn.model import Fitted, Output, Training
from coverslip.learn.predictor import Card, Predictor
from coverslip.learn.registry import MODELS
from coverslip.learn.risk_scale import chance_of_event, learn_risk_scale
from coverslip.learn.rounds import Round, priors_of, rounds_of, score_rounds
from coverslip.learn.splits import Splits
from coverslip.learn.workshop import Workshop
from coverslip.runtime.device import torch_threads
from coverslip.settings import Study
from coverslip.stats.intervals import Scores


@dataclass(frozen=True)
class Applied:
    """One round's model, and what it made of the rows that it had not seen."""

    round: Round
    predictor: Predictor
    output: Output
    fitted: Fitted | None = None


@dataclass(frozen=True)
class Validation:
    final: Predictor
    applied: list[Applied]
    rows: dict[str, pd.DataFrame]
    """By split, in the order of the scores' own rows."""
    scores: dict[str, Scores]
    """By split: cv, and test where there is a test set."""
    attention: dict[str, np.ndarray] = field(default_factory=dict)
    """For each file's tiles, from the first model that held its patient out."""
    trials: list[dict] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.final.card.model} on {self.final.card.encoder}"

    @property
    def predictions(self) -> pd.DataFrame:
        rows = pd.concat(self.rows.values())
        return rows.sort_values(["split", "repeat", "sample"], ignore_index=True)

    def chances_of_event(self, split: str) -> np.ndarray:
        follow = self.scores[split].held_out.follow
        assert follow
        return np.concatenate(
            [
                chance_of_event(one.predictor.tensors, one.output.scores[:, 0], follow.auc_time)
                for one in self.applied
                if one.round.split == split
            ]
        )


def appraise(
    target: Target, final: Predictor, applied: list[Applied], seed: int, by_size: bool = False
) -> Validation:
    tables: dict[str, list[pd.DataFrame]] = {}
    for one in applied:
        units = target.units[one.round.held].assign(repeat=one.round.repeat, fold=one.round.fold)
        rows = one.predictor.rows(units, one.output, one.round.split)
        tables.setdefault(one.round.split, []).append(rows)
    predicted = [(one.round, one.output.scores, one.predictor.card.priors) for one in applied]
    by_split = {split: pd.concat(own, ignore_index=True) for split, own in tables.items()}
    return Validation(final, applied, by_split, score_rounds(target, predicted, seed, by_size))


def _attention(applied: list[Applied], bags: Bags) -> dict[str, np.ndarray]:
    attention: dict[str, np.ndarray] = {}
    for one in filter(lambda one: one.round.repeat == 0, applied):
        held = bags.where(one.round.held)
        for index, shares in enumerate(one.output.attention or ()):
            parts = np.split(shares, np.cumsum(held.sizes(index))[:-1])
            attention.update(zip(held.files[index], parts, strict=True))
    return attention


def validate(
    target: Target,
    splits: Splits,
    features: FeatureSet,
    model: str,
    study: Study,
    workshop: Workshop,
) -> Validation:
    started = time.perf_counter()
    bags, truth, patients = (
        Bags(features, list(target.units["files"])),
        target.truth,
        target.patients,
    )
    means = bags.means()  # every bag is read once here, before the threads start

    def fit(one: Round) -> tuple[Predictor, Fitted]:
        rows = one.learning
        stopping = (
            splits.stopping[rows] if one.fold is None and splits.stopping is not None else None
        )
        known = bags.where(rows), truth[rows], patients[rows]
        fitted = MODELS[model].fit(Training(*known, one.seed, study, workshop, stopping))
        tensors, survival = dict(fitted.tensors), {}
        if truth.kind == "survival":
            tensors |= learn_risk_scale(fitted.unseen[:, 0], truth[rows])
            survival = study.survival_reading
        if one.fold is None:
            tensors |= learn_familiarity(means[rows], patients[rows], one.seed)
        facts = target.name, model, features.recipe, target.level, target.classes, target.positive
        more = target.kind, fitted.loss, target.by, target.cohort, survival
        return Predictor(Card(*facts, priors_of(truth[rows]), *more), tensors), fitted

    rounds = rounds_of(splits, study)
    fits = dict(zip(rounds, workshop.map(fit, rounds), strict=True))

    def apply(one: Round) -> Applied:
        predictor, fitted = fits[one]
        return Applied(
            one, predictor, predictor.predict(bags.where(one.held), workshop.device), fitted
        )

    with torch_threads(workshop.workers):  # one whole bag at a time, which bounds the memory
        applied = [apply(one) for one in rounds if one.held.any()]
    trials = [
        {"repeat": one.repeat, "fold": one.fold} | trial
        for one, (_, fitted) in fits.items()
        for trial in fitted.trials
    ]
    found = appraise(target, fits[rounds[-1]][0], applied, study.seed, splits.by_site)
    seconds = time.perf_counter() - started
    return replace(found, attention=_attention(applied, bags), trials=trials, seconds=seconds)
