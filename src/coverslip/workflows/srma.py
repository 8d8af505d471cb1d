"""The published SRMA tissue classifier (Abbet and colleagues, 2022) as a patch model."""

from pathlib import Path

import numpy as np
import torch

from coverslip.cells.published import read_checkpoint
from coverslip.encoders.custom import register_encoder
from coverslip.encoders.registry import find_encoder
from coverslip.errors import CoverslipError
from coverslip.features.recipe import Recipe
from coverslip.learn.predictor import Card, Predictor
from coverslip.stream.plan import Reading

NAME = "srma"
_CLASSES = ["ADI", "BACK", "DEB", "LYM", "MUC", "MUS", "NORM", "STR", "TUM", "CSTR"]
_IMAGENET = {"mean_rgb": (0.485, 0.456, 0.406), "std_rgb": (0.229, 0.224, 0.225)}
_PATCH = {"tile_px": 224, "mpp": 0.5}


def srma_predictor(path: Path) -> Predictor:
    """The whole network is its encoder, whose outputs are the classes' logits already."""
    import timm

    stored, nn = read_checkpoint(path.read_bytes(), path), torch.nn
    state = {
        k.removeprefix("encoder_q."): v for k, v in stored.items() if k.startswith("encoder_q.")
    }
    try:
        classes = _CLASSES[: len(state["fc.3.bias"])]
        network = timm.create_model("resnet18")
        layers = nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 128), nn.Linear(128, len(classes))
        network.fc = nn.Sequential(*layers)
        network.load_state_dict(state)
    except (KeyError, RuntimeError):
        raise CoverslipError(
            f"{path}: is no SRMA classifier. Give one, or the folder of a finished run."
        ) from None
    register_encoder(NAME, network, input_px=224, **_PATCH, **_IMAGENET, licence="none stated")  # type: ignore[arg-type]
    facts, size = Recipe(find_encoder(NAME), None, Reading(), None).facts, len(classes)
    card = Card(
        "tissue", "logistic", facts, "sample", classes, None, [1 / size] * size, patch=_PATCH
    )
    zeros = np.zeros(size)
    return Predictor(
        card, {"centre": zeros, "spread": zeros + 1, "weight": np.eye(size), "bias": zeros}
    )
