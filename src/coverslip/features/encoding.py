"""The encoders of one process, loaded on each of its devices."""

import logging

import numpy as np
import torch
from torch import Tensor

from coverslip.encoders.tile_encoder import TileEncoder
from coverslip.features.recipe import Recipe
from coverslip.runtime.device import to_device
from coverslip.runtime.seat import Seat
from coverslip.runtime.tuning import batch_size

log = logging.getLogger("coverslip")


class Encoding:
    def __init__(self, recipes: list[Recipe], tiles: float, what: str, seat: Seat) -> None:
        """`tiles` is a rough count, which decides whether compiling would pay."""
        tile_px = max((r.tiling or r.encoder).tile_px for r in recipes)
        self.seat, self.recipes = seat, recipes
        self.batch_size = min(batch_size(device, tile_px) for device in seat.devices)
        self._encoders = {
            (name, device): TileEncoder(record, device, self.batch_size, tiles / len(seat.devices))
            for name, record in {recipe.encoder.name: recipe.encoder for recipe in recipes}.items()
            for device in seat.devices
        }
        names = ", ".join(dict.fromkeys(f"{r.name} ({self.precision(r)})" for r in recipes))
        log.info("Embedding %s with %s on %s.", what, names, seat)

    def precision(self, recipe: Recipe) -> str:
        return self._encoders[recipe.encoder.name, self.seat.devices[0]].forward.precision

    def encode(
        self, pixels: np.ndarray, recipes: list[Recipe], stain_maps: list[np.ndarray | None]
    ) -> dict[str, np.ndarray]:
        """Give one decoded batch to several encoders. The result is keyed by recipe."""
        with self.seat.device() as device:
            tiles, stain = to_device(pixels, device), recipes[0].stain
            if stain and any(own is not None for own in stain_maps):
                tiles = stain.apply(tiles, stain_maps)
            return {r.key: self._encoders[r.encoder.name, device](tiles) for r in recipes}

    def encode_tiles(self, tiles: Tensor, recipe: Recipe, device: torch.device) -> np.ndarray:
        """Any number that are on the device already, with no stain normalisation."""
        encoder = self._encoders[recipe.encoder.name, device]
        return np.concatenate([encoder(part) for part in tiles.split(self.batch_size)])
