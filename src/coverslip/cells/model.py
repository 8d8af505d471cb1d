"""A nuclei model: its facts, its stored form, and its tuned forward pass."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from coverslip.cells.instances import Rules
from coverslip.cells.network import Maps, NucleiNetwork
from coverslip.errors import CoverslipError
from coverslip.runtime.device import own_stream, to_device
from coverslip.runtime.network import Network
from coverslip.runtime.tuning import batch_size, tuned_forward
from coverslip.store.folder import OutputFolder
from coverslip.store.keys import hash_file, key_of
from coverslip.store.versions import FORMAT_VERSION, require_readable

TILE_PX = 256
CARD, WEIGHTS = "nuclei.json", "weights.safetensors"


@dataclass(frozen=True)
class NucleiCard:
    encoder: str
    classes: list[str]
    mpp: float
    rules: Rules
    seen: list[str] = field(default_factory=list)
    """A mark of each image that it was trained or tuned on."""

    @property
    def margin_px(self) -> int:
        """Of a tile, on each side, only context: about 2 µm."""
        return 4 if self.mpp > 0.35 else 8

    @property
    def core_px(self) -> int:
        return TILE_PX - 2 * self.margin_px


@dataclass(frozen=True)
class NucleiModel:
    name: str
    card: NucleiCard
    weights_key: str
    read_weights: Callable[[], dict[str, Tensor]]
    terms: str = ""

    def network(self) -> NucleiNetwork:
        network = NucleiNetwork(self.card.encoder, len(self.card.classes))
        try:
            network.load_state_dict(self.read_weights())
        except (RuntimeError, OSError, safetensors.SafetensorError) as error:
            raise CoverslipError(
                f"{self.name}: its weights do not fit {self.card.encoder} with "
                f"{len(self.card.classes)} classes ({str(error)[:200]}). Copy it again."
            ) from None
        return network.eval().requires_grad_(False)

    @classmethod
    def load(cls, folder: Path) -> "NucleiModel":
        try:
            stored = json.loads((folder / CARD).read_bytes())
            require_readable(stored.pop("format_version"), folder)
            card = NucleiCard(**stored | {"rules": Rules(**stored["rules"])})
            key = hash_file(folder / WEIGHTS)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise CoverslipError(f"{folder}: not a readable nuclei model ({error}).") from None
        return cls(folder.name, card, key, lambda: safetensors.torch.load_file(folder / WEIGHTS))


def save_model(card: NucleiCard, network: NucleiNetwork, out: OutputFolder) -> None:
    tensors = {name: own.cpu().contiguous() for name, own in network.state_dict().items()}
    out.write(WEIGHTS, safetensors.torch.save(tensors))
    out.write(CARD, json.dumps({"format_version": FORMAT_VERSION, **asdict(card)}, indent=1))


def to_unit_range(tiles: Tensor) -> Tensor:
    return tiles.float().div_(255)


class Mapper:
    """From tiles of bytes to (tiles, 4, core, core) bytes. Safe to call from several threads."""

    def __init__(
        self, card: NucleiCard, forward: Callable[[Tensor], np.ndarray], device: torch.device
    ) -> None:
        self.card, self.forward, self.device = card, forward, device
        # Full-size maps outgrow a core's cache at once.
        self.batch_size = 1 if device.type == "cpu" else batch_size(device) // 4

    @classmethod
    def tuned(
        cls, model: NucleiModel, views: int, device: torch.device, tiles_ahead: float = 0
    ) -> "Mapper":
        network = Network(
            build=lambda: Maps(model.network(), views, model.card.margin_px).eval(),
            prepare=to_unit_range,
            key=key_of(model.weights_key, views, model.card.margin_px),
            parameters=sum(tensor.numel() for tensor in model.read_weights().values()),
        )
        most = cls(model.card, np.asarray, device).batch_size
        return cls(model.card, tuned_forward(network, device, most, tiles_ahead), device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        with own_stream(self.device):
            maps = self.forward(to_device(pixels, self.device))
        side = self.card.core_px
        return cv2.convertScaleAbs(maps, alpha=255).reshape(len(pixels), 4, side, side)
