"""The encoders of one embedding job, loaded only if there is work for them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor

from coverslip.encoders.tile_encoder import TileEncoder
from coverslip.errors import count
from coverslip.features.recipe import Recipe
from coverslip.progress import Progress, Stopwatch
from coverslip.runtime.device import choose_device, own_stream, to_device, torch_threads
from coverslip.runtime.tuning import batch_size
from coverslip.settings.sources import Settings
from coverslip.threads import available_cores

log = logging.getLogger("coverslip")

_REMEDIES = {
    "disk": "The bottleneck is the disk: copy the slides to a local one, or raise --workers.",
    "decode": "The bottleneck is decoding: more cores would help.",
    "encoder": "The bottleneck is the encoder.",
}


class Encoding:
    def __init__(self, recipes: list[Recipe], settings: Settings, files: int, tiles: float) -> None:
        self.device = choose_device(settings.device)
        self.workers = settings.workers or available_cores()
        tile_px = max((r.tiling or r.encoder).tile_px for r in recipes)
        self.batch_size = batch_size(self.device, tile_px)
        records = {recipe.encoder.name: recipe.encoder for recipe in recipes}
        loaded = {
            n: TileEncoder(own, self.device, self.batch_size, tiles) for n, own in records.items()
        }
        self._encoders = {recipe.key: loaded[recipe.encoder.name] for recipe in recipes}
        self.progress, self.spent = Progress(files), Stopwatch()

    def precision(self, recipe: Recipe) -> str:
        return self._encoders[recipe.key].forward.precision

    def encode(
        self, pixels: np.ndarray, recipes: list[Recipe], stain_maps: list[np.ndarray | None]
    ) -> dict[str, np.ndarray]:
        """Give one decoded batch to several encoders. The result is keyed by recipe."""
        with self.spent.on("encoder"), own_stream(self.device):
            tiles, stain = to_device(pixels, self.device), recipes[0].stain
            if stain and any(own is not None for own in stain_maps):
                tiles = stain.apply(tiles, stain_maps)
            return {recipe.key: self._encoders[recipe.key](tiles) for recipe in recipes}

    def encode_tiles(self, tiles: Tensor, recipe: Recipe) -> np.ndarray:
        """Any number that are on the device already, with no stain normalisation."""
        with self.spent.on("encoder"):
            parts = tiles.split(self.batch_size)
            return np.concatenate([self._encoders[recipe.key](part) for part in parts])

    def summary(self) -> str:
        seconds = self.spent.seconds
        parts = {"disk": seconds["disk"], "decode": seconds["reading"] - seconds["disk"]}
        parts["encoder"] = seconds["encoder"]
        total = sum(parts.values()) or 1
        shares = ", ".join(f"{name} {max(own, 0) / total:.0%}" for name, own in parts.items())
        return (
            f"Embedded {count(self.progress.tiles_done, 'tile')} at {self.progress.rate:,.1f} "
            f"tiles/s. The workers' time: {shares}. {_REMEDIES[max(parts, key=parts.__getitem__)]}"
        )


@contextmanager
def encoding(
    recipes: list[Recipe], settings: Settings, files: int, tiles: float, what: str = ""
) -> Iterator[Encoding]:
    """`tiles` is a rough count, which decides whether compiling would pay."""
    job = Encoding(recipes, settings, files, tiles)
    names = ", ".join(dict.fromkeys(f"{r.name} ({job.precision(r)})" for r in recipes))
    log.info("Embedding %s with %s on %s.", what or count(files, "file"), names, job.device)
    with torch_threads(1):  # each worker thread is its own stream
        yield job
    if job.progress.tiles_done:
        log.info("%s", job.summary())
