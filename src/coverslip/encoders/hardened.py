"""A folder from `harden`: what training changed, to be laid over the original encoder."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from coverslip.encoders.networks import load_network
from coverslip.encoders.record import Encoder, Weights, tile_encoder_of
from coverslip.encoders.registry import FOLDER, find_encoder
from coverslip.encoders.weights import checksum, identified, look_in
from coverslip.errors import CoverslipError
from coverslip.store.keys import key_of
from coverslip.store.versions import FORMAT_VERSION, require_readable

CARD, CHANGES = "hardened.json", "changes.safetensors"
DOWN, UP = ".adapter_down", ".adapter_up"


def card_for(base: Encoder, name: str, weights: Path | None) -> str:
    """`name` is what --encoder takes for the original."""
    facts = {"base": name, "weights": weights and str(weights), "base_key": key_of(base.identity())}
    return json.dumps({"format_version": FORMAT_VERSION, **facts}, indent=1)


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
        weights=Weights(path=path, sha256=own),
        build=lambda: with_changes(load_network(base), safetensors.torch.load_file(path)),
    )
