"""Every sampled tile under every change, through every encoder. None of it is stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from coverslip.features.encoding import Encoding
from coverslip.features.recipe import Recipe
from coverslip.runtime.device import own_stream, to_device
from coverslip.stain.changes import prepare_change
from coverslip.threads import ordered_map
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
    tiles: Tensor, bundle: Bundle, recipes: list[Recipe], job: Encoding
) -> list[np.ndarray]:
    """A normaliser measures the changed pixels, as it would those of a changed slide."""
    versions, stain = {False: tiles}, next((own.stain for own in recipes if own.stain), None)
    if stain:
        pixels = tiles.permute(0, 2, 3, 1).cpu().numpy()
        maps = (
            [stain.fit(pixels)] * len(pixels)
            if bundle.of_one_slide
            else list(map(stain.fit, pixels))
        )
        versions[True] = stain.apply(tiles, maps)
    return [job.encode_tiles(versions[bool(recipe.stain)], recipe) for recipe in recipes]


def sweep(
    bundles: list[Bundle],
    recipes: list[Recipe],
    mpp: float,
    changes: Sequence[str],
    severities: Sequence[float],
    job: Encoding,
) -> list[Swept]:
    def work(task: tuple[Bundle, str]) -> dict[Setting, list[np.ndarray]]:
        bundle, change = task
        with own_stream(job.device):
            tiles = to_device(bundle.pixels, job.device)
            if change == CLEAN[0]:
                return {CLEAN: _encode(tiles, bundle, recipes, job)}
            at = prepare_change(change, tiles, bundle.seeds, mpp)
            return {(change, own): _encode(at(own), bundle, recipes, job) for own in severities}

    samples = np.concatenate([bundle.samples for bundle in bundles])
    job.progress.expect(len(samples) * (1 + len(changes) * len(severities)) * len(recipes))
    tasks, parts = (
        [(bundle, change) for bundle in bundles for change in (CLEAN[0], *changes)],
        defaultdict(list),
    )
    for found in ordered_map(work, tasks, job.workers, 4 * job.workers):
        for setting, each in found.items():
            parts[setting].append(each)
            job.progress.advance(sum(map(len, each)))
    return [
        Swept(
            recipe,
            samples,
            {key: np.concatenate([own[place] for own in each]) for key, each in parts.items()},
        )
        for place, recipe in enumerate(recipes)
    ]
