"""Simulated changes to a slide or its scan, on batches and at severities from 0 to 1.

Each draws its randomness once and returns a function of the severity, so a curve follows the same
specks and tints throughout. A tint belongs to a slide; specks and grain belong to a tile.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from coverslip.stain.spaces import HED

_SPECKS_PER_MM2, _HAIRS_PER_MM2 = 700, 25

Graded = Callable[[Tensor], Tensor]
"""From (tiles, 1, 1, 1) severities to the changed tiles."""


@dataclass(frozen=True)
class Draws:
    slides: list[np.random.Generator]
    tiles: list[np.random.Generator]
    mpp: float
    device: torch.device

    def tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.asarray(values, np.float32)).to(self.device)

    def of_slides(self, *shape: int) -> Tensor:
        """From -1 to 1."""
        return self.tensor([rng.uniform(-1, 1, shape) for rng in self.slides])


def _density(rgb: Tensor) -> Tensor:
    return rgb.clamp(min=0.25).div_(255).log_().neg_()


def _transmitted(density: Tensor) -> Tensor:
    return density.neg_().exp_().mul_(255)


def _smoothed(images: Tensor, sigma_px: Tensor) -> Tensor:
    """A Gaussian with mirrored borders, as one matrix for each axis."""

    def matrix(side: int) -> Tensor:
        places = torch.arange(side, device=images.device)
        bell = (torch.arange(2 * side, device=images.device) / sigma_px[:, 0].clamp(min=1e-3)) ** 2
        bell = (-bell / 2).exp() * (bell < 25)  # tails of denormal numbers are slow
        mirrored = places[:, None] + places + 1
        weights = bell[..., (places[:, None] - places).abs()] + bell[..., mirrored]
        weights += bell[..., 2 * side - mirrored]
        return weights / weights.sum(dim=-1, keepdim=True)

    return matrix(images.shape[2]) @ images @ matrix(images.shape[3]).mT


def fading(rgb: Tensor, draws: Draws) -> Graded:
    """Both dyes are lost: half at 0.5, and four fifths at 1."""
    density = _density(rgb)
    return lambda severity: _transmitted(density * (1 - severity * (1.2 - 0.4 * severity)))


def stain(rgb: Tensor, draws: Draws) -> Graded:
    """Each dye is stronger or weaker, lies as a wash on the tissue, and has another hue."""
    density, dyes = _density(rgb), draws.tensor(HED)
    amounts = torch.einsum("nchw,cd->ndhw", density, draws.tensor(np.linalg.inv(HED)[:, :2]))
    altered = 0.5 * draws.of_slides(2, 1) * dyes[:2] + 0.1 * draws.of_slides(2, 3)
    wash = (0.1 * draws.of_slides(1, 2) @ dyes[:2]).mT[..., None]
    tissue = ((density[:, 1:2] - 0.08) / 0.15).clamp_(0, 1)
    change = (torch.einsum("ndhw,ndc->nchw", amounts, altered) + wash) * tissue
    return lambda severity: _transmitted(torch.addcmul(density, change, severity))


def _specks(rng: np.random.Generator, height: int, width: int, mpp: float) -> np.ndarray:
    """(2, height, width): how much light each takes, and the severity from which it is there."""
    planes, size = np.zeros((height, width, 2), np.float32), np.array([width, height])
    specks, hairs = rng.poisson(
        np.multiply([_SPECKS_PER_MM2, _HAIRS_PER_MM2], size.prod() * mpp**2 / 1e6)
    )
    is_hair = rng.permutation(specks + hairs) < hairs
    for hair, onset in zip(is_hair, np.sort(rng.uniform(1e-3, 1, len(is_hair)))[::-1], strict=True):
        centre, value = rng.random(2) * size, (rng.uniform(0.45, 0.95), onset)
        if hair:
            angles = rng.uniform(0, 7) + rng.normal(0.02 * rng.normal(), 0.05, 60).cumsum()
            path = (np.c_[np.cos(angles), np.sin(angles)] * 5 / mpp).cumsum(axis=0)
            points = (centre + path - path[30]).astype(np.int32)
            cv2.polylines(planes, [points], False, value, max(round(rng.uniform(4, 12) / mpp), 1))
        else:
            radius = 25 ** (rng.random() ** 2) / mpp  # 2 to 50 µm wide, and mostly small
            angles = np.linspace(0, 2 * np.pi, 9)[1:] + rng.uniform(-0.3, 0.3, 8)
            ring = np.c_[np.cos(angles), np.sin(angles)] * radius * rng.uniform(0.5, 1.1, (8, 1))
            cv2.fillPoly(planes, [(centre + ring).astype(np.int32)], value)
    return planes.transpose(2, 0, 1)


def dust(rgb: Tensor, draws: Draws) -> Graded:
    """Specks and hairs above the focal plane, which also upset the white balance."""
    half, gains = [-(-side // 2) for side in rgb.shape[2:]], 0.06 * draws.of_slides(3, 1, 1)
    planes = draws.tensor([_specks(rng, half[0], half[1], 2 * draws.mpp) for rng in draws.tiles])
    softness = torch.full((1, 1, 1, 1), 1.2 / (2 * draws.mpp), device=draws.device)

    def graded(severity: Tensor) -> Tensor:
        shade = _smoothed(planes[:, :1] * (planes[:, 1:] <= severity), softness)
        light = F.interpolate(1 - shade, rgb.shape[2:], mode="bilinear") ** (1 / 2.2)
        return rgb * light * (1 + severity * gains)

    return graded


def noise(rgb: Tensor, draws: Draws) -> Graded:
    """A sensor's grain, which grows with the root of the light."""
    grain = draws.tensor([rng.standard_normal(rgb.shape[1:], np.float32) for rng in draws.tiles])
    grain *= 30 * (rgb / 255).sqrt_()
    return lambda severity: torch.addcmul(rgb, grain, severity)


def blur(rgb: Tensor, draws: Draws) -> Graded:
    """Defocus, on about linear light."""
    light = (rgb * rgb).contiguous()
    return lambda severity: _smoothed(light, severity * 2 / draws.mpp).sqrt_()


def _away_from(middle: Tensor, rgb: Tensor, draws: Draws) -> Graded:
    """Up on some slides and down on others, by half at the most."""
    change = (rgb - middle) * (draws.of_slides(1, 1, 1).sign() / 2)
    return lambda severity: torch.addcmul(rgb, change, severity)


def _luminance(rgb: Tensor) -> Tensor:
    return 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:]


CHANGES: dict[str, Callable[[Tensor, Draws], Graded]] = {
    "fading": fading,
    "dust": dust,
    "noise": noise,
    "blur": blur,
    "stain": stain,
    "brightness": lambda rgb, draws: _away_from(rgb.new_zeros(()), rgb, draws),
    "contrast": lambda rgb, draws: _away_from(_luminance(rgb).mean((2, 3), True), rgb, draws),
    "saturation": lambda rgb, draws: _away_from(_luminance(rgb), rgb, draws),
}


def prepare_change(
    name: str, tiles: Tensor, seeds: list[tuple[int, int]], mpp: float
) -> Callable[[float | Tensor], Tensor]:
    """From and to (tiles, 3, height, width) bytes. `seeds` are each tile's slide's, and its own."""
    kind = int.from_bytes(name.encode(), "little")
    slides = [np.random.default_rng([kind, slide]) for slide, _ in seeds]
    own = [np.random.default_rng([kind, slide, 1 + tile]) for slide, tile in seeds]
    graded = CHANGES[name](tiles.float(), Draws(slides, own, mpp, tiles.device))

    def at(severity: float | Tensor) -> Tensor:
        changed = graded(torch.as_tensor(severity, device=tiles.device).float().view(-1, 1, 1, 1))
        return changed.clamp_(0, 255).round_().to(torch.uint8, memory_format=torch.channels_last)

    return at
