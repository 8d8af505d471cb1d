"""Moving a slide's stain to a stored target: measured once a slide, applied to whole batches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from coverslip.errors import CoverslipError
from coverslip.slides.flat_images import read_patch
from coverslip.stain.methods import METHODS, MIN_PIXELS

_SAMPLED_PIXELS = 8_000
# Green is what both dyes absorb most. Between these values a pixel fades from stain to glass.
_STAINED_BELOW, _GLASS_ABOVE = 220, 235


def _measure(method: str, images: np.ndarray) -> np.ndarray | None:
    pixels = images.reshape(-1, 3)
    pixels = pixels[:: len(pixels) // (8 * _SAMPLED_PIXELS) | 1]  # odd, so not whole columns
    pixels = pixels[pixels[:, 1] < _GLASS_ABOVE - 5]
    if len(pixels) < MIN_PIXELS:
        return None
    return METHODS[method].measure(pixels[:: len(pixels) // _SAMPLED_PIXELS + 1])


@dataclass(frozen=True)
class Normaliser:
    method: str
    target: list[list[float]]

    @classmethod
    def towards(cls, method: str, image: Path | None) -> "Normaliser":
        if image is None:
            return cls(method, METHODS[method].default_target)
        target = _measure(method, read_patch(image))
        if target is None:
            raise CoverslipError(
                f"{image}: shows too little stained tissue to be a --stain-target. "
                "Give a picture of well-stained tissue."
            )
        # Rounded, so that another machine's arithmetic names the same recipe.
        return cls(method, target.round(4).tolist())

    def fit(self, images: np.ndarray) -> np.ndarray | None:
        """The (3, 4) map for these (..., 3) uint8 pixels, or None if they show too little."""
        source = _measure(self.method, images)
        return (
            None if source is None else METHODS[self.method].mapping(source, np.array(self.target))
        )

    def apply(self, tiles: Tensor, maps: list[np.ndarray | None]) -> Tensor:
        """Map (tiles, 3, height, width) uint8 to the same. Glass and tiles with no map stay."""
        space, device = METHODS[self.method].space, tiles.device
        affine = np.stack([np.eye(3, 4) if own is None else own for own in maps])
        weights = torch.tensor(affine, dtype=torch.float32, device=device)
        result = torch.empty_like(tiles)
        step = 1 if device.type == "cpu" else 16  # one tile stays in a core's cache
        for start in range(0, len(tiles), step):
            rgb, own = (
                tiles[start : start + step].flatten(2).contiguous(),
                weights[start : start + step],
            )
            moved = space.leave(torch.baddbmm(own[..., 3:], own[..., :3], space.enter(rgb)))
            before = rgb.float()
            glass = (before[:, 1:2] - _STAINED_BELOW).div_(_GLASS_ABOVE - _STAINED_BELOW)
            moved = moved.clamp_(0, 255).lerp_(before, glass.clamp_(0, 1)).round_()
            result[start : start + step] = moved.unflatten(2, tiles.shape[2:])
        return result
