"""Does a run's model change its mind? Every sample is judged by a model that never saw it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from coverslip.cohort.targets import Target
from coverslip.learn.bags import bags_in_memory
from coverslip.learn.predictor import Predictor, decide
from coverslip.learn.risk_scale import is_high
from coverslip.stats.held_out import HeldOut
from coverslip.stats.intervals import score
from coverslip.stats.shares import clustered_mean
from coverslip.variation.sweep import CLEAN, Setting, Swept

_RESAMPLES = 300


@dataclass(frozen=True)
class Called:
    scores: np.ndarray
    calls: np.ndarray | None
    """The class or the risk group. None for a number."""


def _call(swept: Swept, setting: Setting, units: pd.DataFrame, device: torch.device) -> Called:
    """`units` come in the order of their `model`s."""
    bags = pd.Series(np.arange(len(swept.samples))).groupby(swept.samples).indices
    rows = {sample: swept.vectors[setting][own] for sample, own in bags.items()}
    scores, calls = [], []
    for _, own in units.groupby("fold"):
        model: Predictor = own["model"].iloc[0]
        values, called = decide(
            model.predict(bags_in_memory(rows, list(own["files"])), device).scores,
            model.card.priors,
        )
        scores.append(values)
        calls.append(is_high(model.tensors, values) if model.card.kind == "survival" else called)
    return Called(np.concatenate(scores), None if calls[0] is None else np.concatenate(calls))  # type: ignore[arg-type]


def _metric(
    called: Called, units: pd.DataFrame, target: Target | None, seed: int
) -> dict[str, object]:
    places = (
        pd.Index(target.units["sample"]).get_indexer(units["sample"]) if target else np.array([-1])
    )
    if not target or not (known := places >= 0).any():
        return {}
    held_out = HeldOut(
        truth=target.truth[places[known]],
        scores=called.scores[known],
        patients=target.patients[places[known]],
        folds=units["fold"].to_numpy()[known],
        positive=target.classes.index(target.positive) if target.positive else None,
        follow=target.follow(places[known]),
    )
    return {"metric": held_out.main} | score(held_out, seed, _RESAMPLES).main._asdict()


def decisions(
    swept: Swept, units: pd.DataFrame, target: Target | None, device: torch.device, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each setting, and one for each unit and change under which its call flips.

    `units` has sample, patient, files, its `model`, and a `fold` for each model.
    """
    units = units.sort_values("fold", kind="stable")
    card, patients = units["model"].iloc[0].card, units["patient"].to_numpy(str)
    clean, rows, flips = _call(swept, CLEAN, units, device), [], []
    names = {
        "target": card.target,
        "cohort": card.cohort,
        "encoder": card.encoder,
        "model": card.model,
    }
    words = np.array(card.classes or ["low risk", "high risk"])
    for setting in swept.vectors:
        called, row = (
            _call(swept, setting, units, device),
            {"perturbation": setting[0], "severity": setting[1]},
        )
        moved = np.abs(called.scores - clean.scores).reshape(len(units), -1).max(axis=1)
        found = {
            "predictions": len(units),
            "patients": len(set(patients)),
            "mean_change": moved.mean(),
        }
        if called.calls is not None and clean.calls is not None:
            flipped = called.calls != clean.calls
            found |= zip(
                ("flipped", "flipped_low", "flipped_high"),
                clustered_mean(flipped, patients),
                strict=True,
            )
            found["patients_flipped"] = len(set(patients[flipped]))
            calls = {"clean": words[clean.calls * 1], "changed": words[called.calls * 1]}
            flips.append(units[["sample", "patient"]].assign(**row, **calls)[flipped])
        rows.append(names | row | found | _metric(called, units, target, seed))
    if not flips:
        return pd.DataFrame(rows), pd.DataFrame()
    first = (
        pd.concat(flips)
        .sort_values(["severity", "sample"])
        .drop_duplicates(["sample", "perturbation"])
    )
    return pd.DataFrame(rows), first.assign(**names)[[*names, *first.columns]]
