"""The one evaluation loop: cross-validate, refit, and score a test set once."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.bags import Bags
from coverslip.learn.evidence import TileScores, predict_with_tiles
from coverslip.learn.familiarity import learn_familiarity
from coverslip.learn.imbalance import REMEDIES, WEIGHTS, priors_of
from coverslip.learn.model import Fitted, Output, Tensors, Training
from coverslip.learn.predictor import Card, Predictor
from coverslip.learn.registry import model_of, name_parts
from coverslip.learn.risk_scale import chance_of_event, learn_risk_scale
from coverslip.learn.rounds import Round, rounds_of, score_rounds
from coverslip.learn.splits import Splits
from coverslip.learn.workshop import Workshop
from coverslip.runtime.device import torch_threads
from coverslip.settings.study import Study
from coverslip.stats.intervals import Scores

_MOST_FOLD_BYTES = 2**26


@dataclass(frozen=True)
class Applied:
    """One round's model, and what it made of the rows that it had not seen."""

    round: Round
    predictor: Predictor
    output: Output
    fitted: Fitted | None = None
    tiles: TileScores = field(default_factory=dict)
    has_weights: bool = True

    def lean(self) -> "Applied":
        """Without a fold's weights."""
        if self.round.fold is None:
            return self
        kept = {k: v for k, v in self.predictor.tensors.items() if k.startswith("risk.")}
        return replace(self, predictor=replace(self.predictor, tensors=kept), has_weights=False)


@dataclass(frozen=True)
class Validation:
    final: Predictor
    applied: list[Applied]
    rows: dict[str, pd.DataFrame]
    """By split, in the order of the scores' own rows."""
    scores: dict[str, Scores]
    """By split: cv, and test where there is a test set."""
    trials: list[dict] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.final.card.model} on {self.final.card.encoder}"

    @cached_property
    def predictions(self) -> pd.DataFrame:
        rows = pd.concat(self.rows.values())
        return rows.sort_values(["split", "repeat", "sample"], ignore_index=True)

    @cached_property
    def tiles(self) -> TileScores:
        """From the first model that held each patient out."""
        return {file: own for one in self.applied for file, own in one.tiles.items()}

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


@dataclass(frozen=True)
class _Task:
    target: Target
    splits: Splits
    features: FeatureSet
    study: Study
    workshop: Workshop

    def __post_init__(self) -> None:
        for sample in self.target.files:  # every bag is read once here, before the threads start
            self.features.mean(sample)

    @cached_property
    def bags(self) -> Bags:
        return Bags(self.features, list(self.target.units["files"]))

    def fit(self, model: str, one: Round) -> tuple[Predictor, Fitted]:
        target, study, rows, variant = self.target, self.study, one.learning, name_parts(model)[1]
        truth, remedy = target.truth[rows], variant if variant in REMEDIES else WEIGHTS
        own_stop = one.fold is None and self.splits.stopping is not None
        training = Training(
            self.bags.where(rows),
            truth,
            target.patients[rows],
            one.seed,
            study.model_copy(update={"loss": variant}) if variant == "ordinal" else study,
            self.workshop,
            self.splits.stopping[rows] if own_stop else None,  # type: ignore[index]
            remedy,
            needs_unseen=bool(study.covariate),
        )
        fitted = model_of(model).fit(training)
        tensors, survival = dict(fitted.tensors), {}
        if truth.kind == "survival":
            tensors |= learn_risk_scale(fitted.unseen[:, 0], truth)
            survival = study.survival_reading
        task = target.level, target.classes, target.positive, priors_of(truth, remedy), target.kind
        more = fitted.loss, target.by, target.cohort, survival
        card = Card(target.name, model, self.features.recipe, *task, *more, merge=target.merge)
        return Predictor(card, tensors), replace(fitted, tensors={})

    def apply(self, one: Round, predictor: Predictor, fitted: Fitted) -> Applied:
        if not one.held.any():
            return Applied(one, predictor, Output(np.empty(0)), fitted)
        held, device = self.bags.where(one.held), self.workshop.device
        if one.repeat == 0:
            output, tiles = predict_with_tiles(predictor, held, device)
        else:
            output, tiles = Output(predictor.predict(held, device).scores), {}
        applied = Applied(one, predictor, output, fitted, tiles)
        large = sum(own.nbytes for own in predictor.tensors.values()) > _MOST_FOLD_BYTES
        return applied.lean() if one.repeat or large else applied

    def conclude(self, done: list[Applied], familiarity: Tensors) -> Validation:
        final = replace(done[-1].predictor, tensors=done[-1].predictor.tensors | familiarity)
        applied = [one for one in done if one.round.held.any()]
        trials = [
            {"repeat": one.round.repeat, "fold": one.round.fold} | trial
            for one in done
            for trial in (one.fitted.trials if one.fitted else ())
        ]
        found = appraise(self.target, final, applied, self.study.seed, self.splits.by_site)
        return replace(found, trials=trials)


def validate(
    target: Target,
    splits: Splits,
    features: FeatureSet,
    models: list[str],
    study: Study,
    workshop: Workshop,
) -> list[Validation]:
    """The fits of all the models share the cores."""
    task, rounds = _Task(target, splits, features, study, workshop), rounds_of(splits, study)
    jobs, known = list(product(models, rounds)), ~splits.test
    quick = all(model_of(model).takes_means for model in models)

    def fit(model: str, one: Round) -> Any:
        return task.apply(one, *task.fit(model, one)) if quick else task.fit(model, one)

    steps = [partial(fit, *job) for job in jobs]
    steps.append(
        partial(learn_familiarity, task.bags.where(known), target.patients[known], study.seed)
    )
    workshop.share(None if quick else features)  # a probe is quicker to fit than to send
    *done, familiarity = workshop.map(call, steps)
    workshop.share(None)
    if not quick:
        with torch_threads(workshop.workers):  # one whole bag at a time, which bounds the memory
            done = [task.apply(one, *own) for (_, one), own in zip(jobs, done, strict=True)]
    by_model = (done[start : start + len(rounds)] for start in range(0, len(done), len(rounds)))
    return workshop.map(lambda own: task.conclude(own, familiarity), by_model)
