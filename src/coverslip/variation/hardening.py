"""Fine-tuning without labels: a tile and its changed copy should embed alike, near the original."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from coverslip.encoders.hardened import DOWN, UP
from coverslip.encoders.networks import load_network
from coverslip.encoders.record import Encoder
from coverslip.encoders.tile_encoder import prepare
from coverslip.runtime.budget import Budget, History, optimise
from coverslip.runtime.device import to_device
from coverslip.stain.changes import prepare_change

_RANK = 8
_CROP_PX = 112  # a convolutional network learns as much from a quarter of a tile
_CONSISTENCY = 3.0
_CHANCES = {"fading": 0.5, "stain": 0.8}
_OTHER_CHANCE = 0.12


def _adapted(
    down: Tensor, up: Tensor, layer: nn.Module, inputs: tuple[Tensor], output: Tensor
) -> Tensor:
    return output + inputs[0] @ down.T @ up.T


def _trainable(network: nn.Module, whole: bool) -> dict[str, Tensor]:
    """All weights, or low-rank adapters alone: steps on its small weights wreck a transformer."""
    found: dict[str, Tensor] = {}
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear) and not whole:
            down = layer.weight.new_empty(_RANK, layer.in_features).normal_(
                0, layer.in_features**-0.5
            )
            up = layer.weight.new_zeros(layer.out_features, _RANK)
            found |= {name + DOWN: down, name + UP: up}
            layer.register_forward_hook(partial(_adapted, down, up))
        elif whole:
            found |= dict(layer.named_parameters(name, recurse=False))
    return {name: values.requires_grad_() for name, values in found.items()}


def _changed(tiles: Tensor, changes: Sequence[str], mpp: float, rng: np.random.Generator) -> Tensor:
    """Several changes at once, and the dyes' most often. Every tile gets some."""
    chances = np.array([_CHANCES.get(name, _OTHER_CHANCE) for name in changes])
    chosen, tiles = rng.random((len(tiles), len(changes))) < chances, tiles.clone()
    spared = np.flatnonzero(~chosen.any(axis=1))
    chosen[spared, rng.choice(len(changes), len(spared), p=chances / chances.sum())] = True
    for name, rows in zip(changes, map(np.flatnonzero, chosen.T), strict=True):
        if len(rows):
            seeds = [(seed, 0) for seed in rng.integers(2**62, size=len(rows)).tolist()]
            severities = rng.random(len(rows)) ** (0.5 if name == "stain" else 1)
            tiles[rows] = prepare_change(name, tiles[rows], seeds, mpp)(torch.tensor(severities))
    return tiles


def harden(
    encoder: Encoder,
    tiles: list[np.ndarray],
    mpp: float,
    changes: Sequence[str],
    device: torch.device,
    budget: Budget,
    *,
    rate: float | None,
    batch_size: int,
    seed: int,
) -> tuple[dict[str, Tensor], History]:
    """The tensors that training changed."""
    original = load_network(encoder).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    convolutional = not any(isinstance(layer, nn.Linear) for layer in original.modules())
    # The frozen weights are shared, so that a large network is in memory once.
    shared = {
        id(own): own
        for layer in original.modules()
        if isinstance(layer, nn.Linear)
        for own in layer.parameters()
    }
    network, rng = copy.deepcopy(original, shared), np.random.default_rng(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        weights = _trainable(network, convolutional)

    def images(pixels: Tensor, corner: np.ndarray) -> Tensor:
        ready = prepare(pixels, encoder)
        return (
            ready[..., corner[0] :, corner[1] :][..., :_CROP_PX, :_CROP_PX]
            if convolutional
            else ready
        )

    def draw() -> tuple[Tensor, np.ndarray]:
        chosen = [
            np.rot90(tiles[row], int(rng.integers(4)))
            for row in rng.integers(len(tiles), size=batch_size)
        ]
        mirrored = np.stack([own[:: rng.choice([-1, 1])] for own in chosen])
        return to_device(mirrored, device), rng.integers(
            max(encoder.input_px - _CROP_PX, 0) + 1, size=2
        )

    with torch.no_grad():
        usual = torch.cat([original(images(*draw())) for _ in range(max(64 // batch_size, 2))])
    # Halfway between the plain distance, as the cosine sees it, and a probe's standardised one.
    spread = usual.std(dim=0)
    scale = 1 / ((spread + 0.1 * spread.mean()) * spread.mean()).sqrt().clamp(min=1e-12)

    def loss() -> Tensor:
        clean, corner = draw()
        both = images(torch.cat([clean, _changed(clean, changes, mpp, rng)]), corner)
        with torch.no_grad():
            anchor = original(both[:batch_size]).float()
        same, changed = network(both).float().chunk(2)
        apart, astray = (own * scale for own in (same - changed, (same + changed) / 2 - anchor))
        return _CONSISTENCY * apart.square().mean() + astray.square().mean()

    history = optimise(
        list(weights.values()), loss, rate or (2e-4 if convolutional else 1e-4), budget
    )
    return {name: values.detach().cpu().contiguous() for name, values in weights.items()}, history
