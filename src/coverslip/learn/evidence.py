"""What each tile argued for, from the very features and model that made the prediction."""

import numpy as np
import pandas as pd
import torch

from coverslip.learn.bags import Bags, Tiles
from coverslip.learn.model import Output
from coverslip.learn.predictor import Card, Predictor
from coverslip.learn.registry import model_of
from coverslip.learn.search import Network

TileScores = dict[str, pd.DataFrame]
"""By file: each tile's `attention`, if the model has any, and its evidence columns."""


def evidence_columns(card: Card) -> dict[str, str]:
    """Each with what a positive value argues for."""
    if not card.classes:
        return {"evidence": "higher risk" if card.kind == "survival" else f"higher {card.target}"}
    if card.positive:
        return {"evidence": card.positive}
    return {f"evidence_{name}": name for name in card.classes}


def _evidence(predictor: Predictor, votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    card, tensors = predictor.card, predictor.tensors
    if not card.classes:  # against the training patients' median risk, or their mean
        usual = next(
            tensors[name][0] for name in ("risk.scale", "scale", "bias") if name in tensors
        )
        return votes - weights[:, None] * usual
    against_rest = votes - (votes.sum(axis=1, keepdims=True) - votes) / (len(card.classes) - 1)
    return against_rest[:, [card.classes.index(card.positive)]] if card.positive else against_rest


def _has_positions(bags: Bags) -> bool:
    first = bags.files[0][0]
    return first in bags.features.files and bags.features.places(first).coords is not None


def predict_with_tiles(
    predictor: Predictor, bags: Bags, device: torch.device
) -> tuple[Output, TileScores]:
    """No tiles are scored where their positions are not known."""
    if not _has_positions(bags):
        return Output(predictor.predict(bags, device).scores), {}
    model, card, found = model_of(predictor.card.model), predictor.card, {}
    if isinstance(model, Network) and not model.takes_means:
        output = model.predict(predictor.tensors, card.loss or "", bags, device, voting=True)
    else:
        output = predictor.predict(bags, device)
    columns = pd.Index(["attention"] * bool(output.attention) + [*evidence_columns(card)])
    for index, files in enumerate(bags.files):
        if output.votes:
            votes = output.votes[index]
        else:
            votes = predictor.predict(Tiles(bags[index]), device).scores
        weights = output.attention[index] if output.attention else np.ones(len(votes))
        table = np.c_[weights, _evidence(predictor, votes, weights)][:, -len(columns) :]
        parts = np.split(table.astype(np.float32), np.cumsum(bags.sizes(index))[:-1])
        for file, own in zip(files, parts, strict=True):
            found[file] = pd.DataFrame(own, columns=columns, copy=False)
    return Output(output.scores), found
