"""The one evaluation loop: cross-validate, refit, and score a test set once."""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from coverslip.cohort.targets import Target
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.bags import Bags
from coverslip.learn.model import Training
from coverslip.learn.predictor import Card, Predictor
from coverslip.learn.registry import MODELS
from coverslip.learn.splits import Splits
from coverslip.stats.intervals import HeldOut, Scores, score


@dataclass(frozen=True)
class Validation:
    final: Predictor
    predictions: pd.DataFrame
    scores: dict[str, Scores]
    """By split: cv, and test where there is a test set."""
    attention: dict[str, np.ndarray]
    """For each file's tiles, from the model that held its patient out."""
    seconds: float

    def metrics(self) -> pd.DataFrame:
        card = self.final.card
        names = {"target": card.target, "cohort": "all", "encoder": card.encoder}
        tables = [
            pd.DataFrame(names | {"model": card.model, "split": split} | dict(scores.table))
            for split, scores in self.scores.items()
        ]
        return pd.concat(tables, ignore_index=True)


def _score(rows: pd.DataFrame, target: Target, seed: int) -> Scores:
    classes = pd.Index(target.classes)
    held_out = HeldOut(
        labels=classes.get_indexer(rows["label"]),
        predicted=classes.get_indexer(rows["predicted"]),
        probabilities=rows[[f"prob_{name}" for name in classes]].to_numpy(),
        patients=rows["patient"].to_numpy(dtype=str),
        folds=rows["fold"].fillna(-1).to_numpy(dtype=int),
        positive=None if target.positive is None else target.classes.index(target.positive),
    )
    return score(held_out, seed)


def validate(
    target: Target,
    splits: Splits,
    features: FeatureSet,
    model: str,
    seed: int,
    device: torch.device,
) -> Validation:
    started = time.perf_counter()
    bags = Bags(features, list(target.units["files"]))
    units = target.units.assign(fold=pd.Series(splits.fold, dtype="Int64").mask(splits.test))
    labels, patients, classes = target.labels, target.patients, len(target.classes)
    tables: list[pd.DataFrame] = []
    attention: dict[str, np.ndarray] = {}

    def fit(rows: np.ndarray, stopping: np.ndarray | None = None) -> Predictor:
        training = Training(
            bags.where(rows), labels[rows], patients[rows], classes, seed, device, stopping
        )
        priors = (np.bincount(labels[rows], minlength=classes) / rows.sum()).tolist()
        facts = target.name, model, features.recipe, target.level, target.classes, target.positive
        return Predictor(Card(*facts, priors), MODELS[model].fit(training))

    def apply(predictor: Predictor, rows: np.ndarray, split: str) -> None:
        held = bags.where(rows)
        prediction = predictor.predict(held, device)
        tables.append(predictor.rows(units[rows], prediction, split))
        for index, shares in enumerate(prediction.attention or ()):
            parts = np.split(shares, np.cumsum(held.sizes(index))[:-1])
            attention.update(zip(held.files[index], parts, strict=True))

    known = ~splits.test
    for number in splits.numbers:
        apply(fit(known & (splits.fold != number)), splits.fold == number, "cv")
    final = fit(known, None if splits.stopping is None else splits.stopping[known])
    if splits.test.any():
        apply(final, splits.test, "test")
    seconds = time.perf_counter() - started

    predictions = pd.concat(tables).sort_values(["split", "sample"], ignore_index=True)
    scores = {split: _score(rows, target, seed) for split, rows in predictions.groupby("split")}
    return Validation(final, predictions, scores, attention, seconds)
