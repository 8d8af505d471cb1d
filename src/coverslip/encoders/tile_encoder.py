"""An encoder that is ready to run: bytes in, vectors out."""

import numpy as np
import torch
from torch import Tensor

from coverslip.encoders.record import Encoder
from coverslip.encoders.weights import load_network
from coverslip.runtime.forward import Network, tuned_forward
from coverslip.store.keys import key_of


def to_device(pixels: np.ndarray, device: torch.device) -> Tensor:
    """(tiles, height, width, 3) uint8 to (tiles, 3, height, width) uint8, channels last."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2)


def prepare(tiles: Tensor, encoder: Encoder) -> Tensor:
    """Resize as PIL does, then normalise."""
    size = encoder.input_px, encoder.input_px
    if tiles.shape[2:] != size:
        # Only the CPU resizes bytes directly, which is several times faster there.
        tiles = tiles if tiles.device.type == "cpu" else tiles.float()
        tiles = torch.nn.functional.interpolate(
            tiles, size, mode=encoder.interpolation, antialias=True
        ).clamp_(0, 255)
    mean, std = (
        torch.tensor(rgb, device=tiles.device).view(1, 3, 1, 1) * 255
        for rgb in (encoder.mean_rgb, encoder.std_rgb)
    )
    return (tiles - mean).div_(std)


class TileEncoder:
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self.encoder = encoder
        network = Network(
            build=lambda: load_network(encoder),
            key=key_of(encoder.identity()),
            input_px=encoder.input_px,
            float32_modules=encoder.float32_modules,
        )
        self.forward = tuned_forward(network, device)

    def __call__(self, tiles: Tensor) -> np.ndarray:
        """Map the output of `to_device` to (tiles, width) float32."""
        return self.forward(prepare(tiles, self.encoder))
