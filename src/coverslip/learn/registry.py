"""The models, by name."""

from collections.abc import Callable
from functools import partial

import torch

from coverslip.errors import CoverslipError, suggest
from coverslip.learn.abmil import Abmil, Clam
from coverslip.learn.dsmil import Dsmil
from coverslip.learn.linear import Linear
from coverslip.learn.model import Model
from coverslip.learn.packed import BagByBag, BagNetwork, Packed
from coverslip.learn.plain_pooling import PlainPooling
from coverslip.learn.search import Network
from coverslip.learn.trainer import Build
from coverslip.learn.transmil import TransMil

NETWORKS: dict[str, Build] = {
    "abmil": Abmil,
    "clam-sb": partial(Clam, branched=False),
    "clam-mb": partial(Clam, branched=True),
    "transmil": TransMil,
    "dsmil": Dsmil,
    "mean": partial(PlainPooling, maximum=False),
    "max": partial(PlainPooling, maximum=True),
}
LINEAR: dict[str, Model] = {
    "logistic": Linear(("classes", "grades")),
    "cox": Linear(("survival",)),
    "ridge": Linear(("number",)),
}
MODELS: dict[str, Model] = {name: Network(name, build) for name, build in NETWORKS.items()}
MODELS |= LINEAR


def linear_model_for(kind: str) -> str:
    return next(name for name, model in LINEAR.items() if kind in model.kinds)


def model_name(name: str) -> str:
    plain = name.casefold().replace("_", "-")
    if plain not in MODELS:
        raise CoverslipError(
            f"There is no model {name!r}. {suggest(name, MODELS)} Your own needs "
            "`register_model` in this process."
        )
    return plain


def register_model(name: str, build: Callable[[int, int], torch.nn.Module]) -> str:
    """Add a bag model for this process, and return its name. `build` takes (width, outputs).

    Its module maps one bag, (tiles, width), to (outputs,), or to that and a weight for each tile.
    """
    plain = name.casefold().replace("_", "-")
    if plain in NETWORKS or plain in LINEAR:
        raise CoverslipError(f"There is already a model {name!r}. Choose another name.")

    def wrapped(width: int, outputs: int, size: int) -> BagNetwork:
        return BagByBag(build(width, outputs))

    try:
        outputs, weights = wrapped(16, 3, 0).eval()(Packed(torch.ones(5, 16), [5]))
        fits = outputs.shape == (1, 3) and (
            weights is None or (weights.shape == (5,) and weights.min() >= 0)
        )
        fault = "" if fits else "gives something else"
    except Exception as error:  # the user's code
        fault = f"fails ({type(error).__name__}: {error})"
    if fault:
        raise CoverslipError(
            f"{name}: build(16, 3) must map a bag of (5, 16) to 3 numbers, and perhaps to 5 "
            "weights "
            f"that are not negative. It {fault}."
        )
    MODELS[plain] = Network(plain, wrapped, ours=False)
    return plain
