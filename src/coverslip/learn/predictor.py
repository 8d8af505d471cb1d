"""A fitted model with all that applying it needs, stored as safetensors and JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from scipy.special import softmax

from coverslip.cohort.targets import EVERYONE
from coverslip.errors import CoverslipError
from coverslip.learn.bags import Bags
from coverslip.learn.model import Output, Tensors
from coverslip.learn.registry import model_name, model_of
from coverslip.learn.risk_scale import is_high
from coverslip.stats.truth import Kind
from coverslip.store.folder import OutputFolder, file_name
from coverslip.store.versions import MODEL_VERSION, require_readable


@dataclass(frozen=True)
class Card:
    """The defaults are what a model of format version 1 means."""

    target: str
    model: str
    recipe: dict[str, Any]
    level: str
    classes: list[str]
    positive: str | None
    priors: list[float]
    """What training divided each class's weight by: unless --imbalance says else, its share."""
    kind: Kind = "classes"
    loss: str | None = "cross-entropy"
    by: str | None = None
    cohort: str = EVERYONE
    survival: dict[str, Any] = field(default_factory=dict)
    """The settings by which the run read time and event."""
    seen: list[str] | None = None
    """The `mark` of each training patient, and of each training file's content."""
    merge: list[str] = field(default_factory=list)
    patch: dict[str, float] = field(default_factory=dict)
    """The `tile_px` and `mpp` of the training patches, as far as they are known."""

    @property
    def encoder(self) -> str:
        return self.recipe["encoder"]

    @property
    def folder(self) -> str:
        parts = [self.target, *[self.cohort] * bool(self.by)]
        pair = f"{file_name(self.encoder)}-{file_name(self.model.replace('+', '-'))}"
        return "/".join([*map(file_name, parts), pair])


def decide(scores: np.ndarray, priors: list[float]) -> tuple[np.ndarray, np.ndarray | None]:
    """Probabilities and calls. With no classes: the number or risk, and None."""
    if not priors:
        return scores[:, 0], None
    # Training's weights are right for the decision, while the probabilities need them undone.
    fraction, exponent = np.frexp(softmax(scores + np.log(priors), axis=1))
    # Without the last digits, equal votes stay tied.
    return np.ldexp(fraction.round(10), exponent), scores.argmax(axis=1)


@dataclass(frozen=True)
class Predictor:
    card: Card
    tensors: Tensors

    def predict(self, bags: Bags, device: torch.device) -> Output:
        model = model_of(model_name(self.card.model))
        return model.predict(self.tensors, self.card.loss or "", bags, device)

    def rows(self, units: pd.DataFrame, output: Output, split: str) -> pd.DataFrame:
        """The output in the layout of predictions.csv, with whatever truth `units` holds."""
        card, (scores, called) = self.card, decide(output.scores, self.card.priors)
        units = units.reset_index(drop=True)
        columns: dict[str, Any] = {
            "sample": units["sample"],
            "patient": units["patient"],
            "target": card.target,
            "encoder": card.encoder,
            "model": card.model,
            "split": split,
            "repeat": units.get("repeat", 0),
            "fold": pd.array(units.get("fold", [None] * len(units)), "Int64"),
        }
        if card.kind == "survival":
            columns["time"] = units.get("time", np.nan)
            columns["event"] = pd.array(units.get("event", [None] * len(units)), "Int64")
            columns["risk"] = scores
            columns["risk_group"] = np.where(is_high(self.tensors, scores), "high", "low")
        elif called is None:
            columns |= {"label": units.get("label"), "predicted": scores}
        else:
            columns |= {"label": units.get("label"), "predicted": np.array(card.classes)[called]}
            columns |= {
                f"prob_{name}": own for name, own in zip(card.classes, scores.T, strict=True)
            }
        return pd.DataFrame(columns | ({"cohort": card.cohort} if card.by else {}))

    def save(self, out: OutputFolder) -> None:
        folder = f"models/{self.card.folder}"
        tensors = {name: np.ascontiguousarray(value) for name, value in self.tensors.items()}
        out.write(f"{folder}/weights.safetensors", safetensors.numpy.save(tensors))
        card = {"format_version": MODEL_VERSION, **asdict(self.card)}
        out.write(f"{folder}/model.json", json.dumps(card, indent=1, sort_keys=True))

    @classmethod
    def load(cls, folder: Path) -> "Predictor":
        try:
            card = json.loads((folder / "model.json").read_bytes())
            require_readable(card.pop("format_version"), folder, MODEL_VERSION)
            return cls(Card(**card), safetensors.numpy.load_file(folder / "weights.safetensors"))
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise CoverslipError(
                f"{folder}: not a readable model ({error}). Copy it again, or repeat the run."
            ) from None
