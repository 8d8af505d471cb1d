"""A fitted model with all that applying it needs, stored as safetensors and JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from scipy.special import softmax

from coverslip.errors import CoverslipError
from coverslip.learn.bags import Bags
from coverslip.learn.model import Tensors
from coverslip.learn.registry import MODELS
from coverslip.store.folder import OutputFolder, file_name
from coverslip.store.versions import FORMAT_VERSION, require_readable


@dataclass(frozen=True)
class Card:
    target: str
    model: str
    recipe: dict[str, Any]
    level: str
    classes: list[str]
    positive: str | None
    priors: list[float]
    """Each class's share of the training samples."""

    @property
    def encoder(self) -> str:
        return self.recipe["encoder"]

    @property
    def folder(self) -> str:
        return f"{file_name(self.target)}/{file_name(self.encoder)}-{file_name(self.model)}"


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray
    predicted: np.ndarray
    attention: list[np.ndarray] | None


@dataclass(frozen=True)
class Predictor:
    card: Card
    tensors: Tensors

    def predict(self, bags: Bags, device: torch.device) -> Prediction:
        output = MODELS[self.card.model].predict(self.tensors, bags, device)
        # Training weighed the classes equally. That is right for the decision, while the
        # probabilities need the classes' true shares back.
        probabilities = softmax(output.logits + np.log(self.card.priors), axis=1)
        return Prediction(probabilities, output.logits.argmax(axis=1), output.attention)

    def rows(self, units: pd.DataFrame, prediction: Prediction, split: str) -> pd.DataFrame:
        """The prediction in the layout of predictions.csv."""
        card = self.card
        columns = {
            "sample": units["sample"].to_numpy(),
            "patient": units["patient"].to_numpy(),
            "target": card.target,
            "encoder": card.encoder,
            "model": card.model,
            "split": split,
            "repeat": 0,
            "fold": pd.array(units.get("fold", [None] * len(units)), "Int64"),
            "label": units["label"].to_numpy(),
            "predicted": np.array(card.classes)[prediction.predicted],
        }
        chances = zip(card.classes, prediction.probabilities.T, strict=True)
        return pd.DataFrame(columns | {f"prob_{name}": values for name, values in chances})

    def save(self, out: OutputFolder) -> None:
        folder = f"models/{self.card.folder}"
        tensors = {name: np.ascontiguousarray(value) for name, value in self.tensors.items()}
        out.write(f"{folder}/weights.safetensors", safetensors.numpy.save(tensors))
        card = {"format_version": FORMAT_VERSION, **asdict(self.card)}
        out.write(f"{folder}/model.json", json.dumps(card, indent=1, sort_keys=True))

    @classmethod
    def load(cls, folder: Path) -> "Predictor":
        try:
            card = json.loads((folder / "model.json").read_bytes())
            require_readable(card.pop("format_version"), folder)
            return cls(Card(**card), safetensors.numpy.load_file(folder / "weights.safetensors"))
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise CoverslipError(
                f"{folder}: not a readable model ({error}). Copy it again, or repeat the run."
            ) from None
