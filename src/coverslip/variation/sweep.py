"""Every sampled tile under every change, through every encoder. None of it is stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from coverslip.features.encoding import Encoding
from coverslip.features.recipe import Recipe
from coverslip.ledger import Ledger
from coverslip.progress import Progress, Stopwatch
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import to_device
from coverslip.stain.changes import prepare_change
from coverslip.variation.sampling import Bundle

Setting = tuple[str, float]
"""A change and its severity."""
CLEAN: Setting = ("none", 0.0)


@dataclass(frozen=True)
class Swept:
    """One recipe's vectors."""

    recipe: Recipe
    samples: np.ndarray
    """Of each tile."""
    vectors: dict[Setting, np.ndarray]

    @property
    def names(self) -> dict[str, str]:
        stain = self.recipe.stain
        return {"encoder": self.recipe.name, "stain": stain.method if stain else "none"}


def _encode(
    tiles: Tensor, bundle: Bundle, encoding: Encoding, device: torch.device
) -> list[np.ndarray]:
    """A normaliser measures the changed pixels, as it would those of a changed slide."""
    recipes = encoding.recipes
    versions, stain = {False: tiles}, next((own.stain for own in recipes if own.stain), None)
    if stain:
        pixels = tiles.permute(0, 2, 3, 1).cpu().numpy()
        maps = (
            [stain.fit(pixels)] * len(pixels)
            if bundle.of_one_slide
            else list(map(stain.fit, pixels))
        )
        versions[True] = stain.apply(tiles, maps)
    return [encoding.encode_tiles(versions[bool(own.stain)], own, device) for own in recipes]


def _change(
    mpp: float, severities: Sequence[float], encoding: Encoding, task: tuple[Bundle, str]
) -> tuple[dict[Setting, list[np.ndarray]], dict[str, float]]:
    (bundle, change), spent = task, Stopwatch()
    with spent.on("network"), encoding.seat.device() as device:
        tiles = to_device(bundle.pixels, device)
        if change == CLEAN[0]:
            found = {CLEAN: _encode(tiles, bundle, encoding, device)}
        else:
            at = prepare_change(change, tiles, bundle.seeds, mpp)
            found = {
                (change, own): _encode(at(own), bundle, encoding, device) for own in severities
            }
    return found, spent.seconds


def sweep(
    bundles: list[Bundle],
    recipes: list[Recipe],
    mpp: float,
    changes: Sequence[str],
    severities: Sequence[float],
    crew: Crew,
    ledger: Ledger,
) -> list[Swept]:
    samples = np.concatenate([bundle.samples for bundle in bundles])
    tiles, files = len(samples) * (1 + len(changes) * len(severities)), len(set(samples))
    progress, parts = Progress(files), defaultdict(list)
    progress.expect(tiles * len(recipes), files)
    setup = partial(Encoding, recipes, tiles, f"{len(samples):,} tiles and their changes")
    tasks = product(bundles, (CLEAN[0], *changes))
    for found, seconds in crew.map(setup, partial(_change, mpp, severities), tasks):
        progress.spent.add(seconds)
        for setting, each in found.items():
            parts[setting].append(each)
            progress.advance(sum(map(len, each)))
    ledger.worked("Embedded", progress)
    return [
        Swept(
            recipe,
            samples,
            {key: np.concatenate([own[place] for own in each]) for key, each in parts.items()},
        )
        for place, recipe in enumerate(recipes)
    ]
