"""Whole labelled images through a network, for tuning and scoring."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import torch

from coverslip.cells.datasets import Labelled
from coverslip.cells.instances import Rules, label_nuclei, measure
from coverslip.cells.metrics import Segmented
from coverslip.cells.model import TILE_PX, NucleiCard, to_unit_range
from coverslip.cells.network import Maps, NucleiNetwork
from coverslip.runtime.device import to_device


def _starts(side: int, card: NucleiCard) -> list[int]:
    """The last tile ends at the edge, so that a dataset's own tiles go through as they are."""
    return [*range(0, side - TILE_PX, card.core_px), side - TILE_PX]


@torch.inference_mode()
def image_maps(
    network: NucleiNetwork, card: NucleiCard, images: Iterable[Labelled], views: int
) -> Iterator[np.ndarray]:
    """(4, height, width) bytes for each, at the model's scale."""
    module, device = Maps(network, views, 0).eval(), next(network.parameters()).device
    for image in images:
        rgb, scale = image.read()[0], image.mpp / card.mpp
        if abs(scale - 1) > 0.02:
            how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
            rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=how)
        height, width = rgb.shape[:2]
        short = [(0, max(TILE_PX - side, 0)) for side in (height, width)]
        rgb = np.pad(rgb, [*short, (0, 0)], constant_values=255)
        maps = np.zeros((4, *rgb.shape[:2]), np.uint8)
        for y in _starts(rgb.shape[0], card):
            lefts = _starts(rgb.shape[1], card)
            tiles = np.stack([rgb[y : y + TILE_PX, x : x + TILE_PX] for x in lefts])
            found = module(to_unit_range(to_device(tiles, device))).mul(255).round().byte()
            for x, own in zip(
                lefts, found.view(-1, 4, TILE_PX, TILE_PX).cpu().numpy(), strict=True
            ):
                top, left = (card.margin_px * (start > 0) for start in (y, x))
                maps[:, y + top : y + TILE_PX, x + left : x + TILE_PX] = own[:, top:, left:]
        yield np.ascontiguousarray(maps[:, :height, :width])


def segment(maps: np.ndarray, rules: Rules, shape: tuple[int, ...]) -> Segmented:
    """The nuclei of `maps`, on an image of `shape`."""
    labels = label_nuclei(maps, rules)
    nuclei, numbers = measure(labels, maps, rules), np.zeros(labels.max() + 1, np.int32)
    numbers[nuclei.labels] = np.arange(1, len(nuclei.labels) + 1)
    scaled = cv2.resize(numbers[labels], shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return Segmented(
        scaled, nuclei.classes, nuclei.xy * np.divide(shape[1::-1], labels.shape[::-1])
    )
