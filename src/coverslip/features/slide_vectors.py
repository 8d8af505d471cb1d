"""One vector a slide, from its stored tile features, doing only what is missing or stale."""

import logging

import numpy as np
import torch

from coverslip.encoders.slide_encoder import SlidePooler
from coverslip.errors import FileError, count
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe, folder_name
from coverslip.ledger import Ledger
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.settings.sources import Settings
from coverslip.store.features import create_features, stored_attributes
from coverslip.store.keys import key_of
from coverslip.threads import available_cores

log = logging.getLogger("coverslip")

_CARRIED = ("tile_px", "mpp", "tile_px_level0", "slide_mpp", "slide_size_px")


def embed_whole_slides(
    tiles: FeatureSet, recipe: Recipe, settings: Settings, ledger: Ledger
) -> FeatureSet:
    assert recipe.slide_encoder
    folder = settings.store_folder / folder_name(recipe.facts)
    files = {sample: folder / f"{sample}.h5" for sample in tiles.files}
    keys = {sample: key_of(recipe.key, tiles.keys[sample]) for sample in tiles.files}
    waiting = [
        s for s, path in files.items() if stored_attributes(path, "key").get("key") != keys[s]
    ]
    if waiting:
        device = choose_device(settings.device)
        log.info("Pooling %s with %s on %s.", count(len(waiting), "slide"), recipe.name, device)
        pool = SlidePooler(recipe.slide_encoder, device)
    for sample in waiting:
        stored = tiles.read(tiles.files[sample])
        assert stored.coords is not None
        try:
            with torch_threads(settings.workers or available_cores()):
                vector = pool(stored.features, stored.coords, stored.span0_px)
            fault = "" if np.isfinite(vector).all() else "gave NaN or infinity for it"
        except torch.OutOfMemoryError:
            fault = "ran out of memory on it. Pass --device cpu"
        if fault:
            ledger.fail(sample, FileError(f"{tiles.files[sample]}: {recipe.name} {fault}."))
            del files[sample]
            continue
        with create_features(files[sample], recipe.facts) as file:
            file["features"] = vector[None]
            file.attrs.update({name: stored.attrs[name] for name in _CARRIED})
            file.attrs.update(key=keys[sample], tiles=len(stored.features), precision="float32")
    return FeatureSet(recipe.facts, files, tile_files=tiles.files)
