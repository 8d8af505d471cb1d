"""An encoder that is ready to run: bytes in, vectors out."""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from coverslip.encoders.networks import load_network
from coverslip.encoders.record import Encoder, Rgb
from coverslip.runtime.network import Network
from coverslip.runtime.tuning import tuned_forward
from coverslip.store.keys import key_of


@cache
def _in_bytes(rgb: Rgb, device: torch.device) -> Tensor:
    return torch.tensor(rgb, device=device).view(1, 3, 1, 1) * 255


def prepare(tiles: Tensor, encoder: Encoder) -> Tensor:
    """Resize as PIL does, crop if the authors do, and normalise."""
    side = encoder.resize_px or encoder.input_px
    if tiles.shape[2:] != (side, side):
        # Only the CPU resizes bytes directly, which is several times faster there.
        tiles = tiles if tiles.device.type == "cpu" else tiles.float()
        tiles = torch.nn.functional.interpolate(
            tiles, (side, side), mode=encoder.interpolation, antialias=True
        ).clamp_(0, 255)
    centre = slice((side - encoder.input_px) // 2, (side + encoder.input_px) // 2)
    mean, std = (_in_bytes(rgb, tiles.device) for rgb in (encoder.mean_rgb, encoder.std_rgb))
    return (tiles[:, :, centre, centre] - mean).div_(std)


class TileEncoder:
    def __init__(
        self, encoder: Encoder, device: torch.device, batch_size: int = 4, tiles_ahead: float = 0
    ) -> None:
        network = Network(
            build=partial(load_network, encoder),
            prepare=partial(prepare, encoder=encoder),
            key=key_of(encoder.identity()),
            parameters=encoder.parameters,
            float32_modules=encoder.float32_modules,
        )
        self.forward = tuned_forward(network, device, batch_size, tiles_ahead)

    def __call__(self, tiles: Tensor) -> np.ndarray:
        """Map the output of `to_device` to (tiles, width) float32."""
        return self.forward(tiles)
