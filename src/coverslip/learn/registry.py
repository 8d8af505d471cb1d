"""The models, by name."""

from collections.abc import Callable
from functools import partial

import torch

from coverslip.errors import CoverslipError, some, suggest
from coverslip.learn.abmil import Abmil, Clam
from coverslip.learn.dsmil import Dsmil
from coverslip.learn.heads import LinearHead, Mlp
from coverslip.learn.imbalance import WEIGHINGS, WEIGHTS
from coverslip.learn.linear import Linear
from coverslip.learn.model import Model
from coverslip.learn.neighbours import Neighbours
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
    "logistic": Linear(("classes", "grades"), WEIGHINGS),
    "cox": Linear(("survival",)),
    "ridge": Linear(("number",)),
}
MODELS: dict[str, Model] = {name: Network(name, build) for name, build in NETWORKS.items()}
MODELS |= LINEAR | {
    "knn": Neighbours(),
    "linear": Network("linear", LinearHead, takes_means=True),
    "mlp": Network("mlp", Mlp, takes_means=True),
}
PROBES = ("logistic", "knn", "linear", "mlp")
_BUILT_IN = frozenset(MODELS)


def linear_model_for(kind: str) -> str:
    return next(name for name, model in LINEAR.items() if kind in model.kinds)


def name_parts(name: str) -> tuple[str, str]:
    """The model and its variant, as in mlp+focal."""
    base, _, variant = (name, "", "") if name in MODELS else name.partition("+")
    return base, variant or WEIGHTS


def model_of(name: str) -> Model:
    return MODELS[name_parts(name)[0]]


def serves(name: str, kind: str) -> bool:
    variant = name_parts(name)[1]
    kinds = {WEIGHTS: (kind,), "ordinal": ("grades",)}.get(variant, ("classes", "grades"))
    return kind in model_of(name).kinds and kind in kinds


def model_name(name: str) -> str:
    plain = name.casefold().replace("_", "-")
    base, variant = name_parts(plain)
    if base not in MODELS:
        raise CoverslipError(
            f"There is no model {name!r}. {suggest(name, MODELS)} Your own needs "
            "`register_model` in this process."
        )
    if variant not in (WEIGHTS, *MODELS[base].variants):
        choices = [base, *(f"{base}+{own}" for own in MODELS[base].variants if own != WEIGHTS)]
        raise CoverslipError(f"There is no model {name!r}. Choose from {some(choices, 9)}.")
    return base if variant == WEIGHTS else plain


def register_model(name: str, build: Callable[[int, int], torch.nn.Module]) -> str:
    """Add a bag model for this process, and return its name. `build` takes (width, outputs).

    Its module maps one bag, (tiles, width), to (outputs,), or to that and a weight for each tile.
    """
    plain = name.casefold().replace("_", "-")
    if plain in _BUILT_IN:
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
