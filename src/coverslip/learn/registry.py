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

NETWORKS: dict[str, Build] = {}
MODELS: dict[str, Model] = {}
WORDS: dict[str, str] = {}
"""For the methods paragraph. `of` names the input, and other fields are settings."""


def _add(name: str, model: Model, words: str) -> None:
    MODELS[name], WORDS[name] = model, words


def _add_network(name: str, build: Build, words: str) -> None:
    NETWORKS[name] = build
    _add(name, Network(name, build), words)


_add_network("abmil", Abmil, "gated attention pooling (Ilse et al., 2018)")
_add_network("clam-sb", partial(Clam, branched=False), "single-branch CLAM (Lu et al., 2021)")
_add_network("clam-mb", partial(Clam, branched=True), "multi-branch CLAM (Lu et al., 2021)")
_add_network("transmil", TransMil, "TransMIL (Shao et al., 2021)")
_add_network("dsmil", Dsmil, "DSMIL (Li et al., 2021)")
_add_network("mean", partial(PlainPooling, maximum=False), "a network with mean pooling")
_add_network("max", partial(PlainPooling, maximum=True), "a network with max pooling")
_add("logistic", Linear(("classes", "grades"), WEIGHINGS), "ridge logistic regression{of}")
_add("cox", Linear(("survival",)), "ridge Cox regression{of}")
_add("ridge", Linear(("number",)), "ridge regression{of}")
_add("knn", Neighbours(), "a vote of the {neighbours} nearest neighbours by cosine{of}")
_add("linear", Network("linear", LinearHead, takes_means=True), "a linear layer{of}")
_add(
    "mlp",
    Network("mlp", Mlp, takes_means=True),
    "a network with one hidden layer of {hidden} units{of}",
)

LINEAR = {name: model for name, model in MODELS.items() if isinstance(model, Linear)}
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
