"""A folder from `harden`: what training changed, to be laid over the original encoder."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from coverslip.encoders.networks import load_network
from coverslip.encoders.record import Encoder, Weights, tile_encoder_of
from coverslip.encoders.registry import FOLDER, find_encoder
from coverslip.encoders.weights import checksum, identified, look_in
from coverslip.errors import CoverslipError
from coverslip.store.folder import unguarded
from coverslip.store.keys import key_of, mark
from coverslip.store.versions import FORMAT_VERSION, require_readable

CARD, CHANGES = "hardened.json", "changes.safetensors"
DOWN, UP = ".adapter_down", ".adapter_up"


def card_for(base: Encoder, name: str, weights: Path | None, seen: Iterable[str]) -> str:
    """`name` is what --encoder takes for the original. `seen` are patients and files' contents."""
    facts = {"base": name, "weights": weights and str(weights), "base_key": key_of(base.identity())}
    marks = sorted(base.hardened_on.union(map(mark, seen)))
    return json.dumps({"format_version": FORMAT_VERSION, **facts, "seen": marks}, indent=1)


def _seen(card: dict, folder: Path) -> frozenset[str]:
    """Version 0.3 listed the patients in split.csv alone."""
    if "seen" in card or not (folder / "split.csv").is_file():
        return frozenset(card.get("seen", ()))
    split = pd.read_csv(folder / "split.csv", dtype=str, keep_default_na=False)
    return frozenset(split["patient"][split["split"] == "train"].map(unguarded).map(mark))


@torch.no_grad()
def with_changes(network: nn.Module, changes: dict[str, Tensor]) -> nn.Module:
    """Adapters are merged into their layers, so the network is as fast as before."""
    for name, values in changes.items():
        if name.endswith(DOWN):
            layer = name.removesuffix(DOWN)
            network.get_parameter(f"{layer}.weight").add_(changes[layer + UP] @ values)
        elif not name.endswith(UP):
            network.get_parameter(name).copy_(values)
    return network


def from_folder(folder: Path) -> Encoder:
    try:
        card, path = json.loads((folder / CARD).read_bytes()), folder / CHANGES
        require_readable(card["format_version"], folder)
        name, place, key, own = card["base"], card["weights"], card["base_key"], checksum(path)
        seen = _seen(card, folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CoverslipError(f"{folder}: not a readable hardened encoder ({error}).") from None
    place = Path(place) if place and Path(place).exists() else None
    base = tile_encoder_of(identified(look_in(place, [find_encoder(name)])[0]))
    if key_of(base.identity()) != key:
        raise CoverslipError(f"{folder}: was made from other weights of {name}. Restore those.")
    return replace(
        base,
        name=FOLDER + folder.name,
        about=f"{base.name}, hardened",
        options={"base": key},
        hardened_on=seen,
        weights=Weights(path=path, sha256=own),
        build=lambda: with_changes(load_network(base), safetensors.torch.load_file(path)),
    )
