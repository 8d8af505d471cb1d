"""The encoders of one embedding job, loaded only if there is work for them."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from coverslip.encoders.tile_encoder import TileEncoder, to_device
from coverslip.errors import count
from coverslip.features.recipe import Recipe
from coverslip.progress import Progress
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.runtime.forward import batch_size
from coverslip.settings import Settings
from coverslip.threads import available_cores

log = logging.getLogger("coverslip")


class Encoding:
    def __init__(self, recipes: list[Recipe], settings: Settings, files: int) -> None:
        self.device = choose_device(settings.device)
        self.workers = settings.workers or available_cores()
        self.batch_size = batch_size(self.device)
        self._encoders = {
            recipe.key: TileEncoder(recipe.encoder, self.device) for recipe in recipes
        }
        self.progress = Progress(files)
        self.reading_s = 0.0

    def precision(self, recipe: Recipe) -> str:
        return self._encoders[recipe.key].forward.precision

    def encode(
        self, pixels: np.ndarray, recipes: list[Recipe], stain_maps: list[np.ndarray | None]
    ) -> dict[str, np.ndarray]:
        """Give one decoded batch to several encoders. The result is keyed by recipe."""
        tiles, stain = to_device(pixels, self.device), recipes[0].stain
        if stain and any(own is not None for own in stain_maps):
            tiles = stain.apply(tiles, stain_maps)
        return {recipe.key: self._encoders[recipe.key](tiles) for recipe in recipes}


@contextmanager
def encoding(recipes: list[Recipe], settings: Settings, files: int) -> Iterator[Encoding]:
    job = Encoding(recipes, settings, files)
    names = ", ".join(f"{recipe.encoder.name} ({job.precision(recipe)})" for recipe in recipes)
    log.info("Embedding %s with %s on %s.", count(files, "file"), names, job.device)
    started = time.perf_counter()
    with torch_threads(1):  # each worker thread is its own stream
        yield job
    reading = job.reading_s / job.workers / (time.perf_counter() - started)
    log.info(
        f"Embedded {count(job.progress.tiles_done, 'tile')} at {job.progress.rate:,.1f} tiles/s. "
        f"Reading took {reading:.0%} of the workers' time."
    )
