"""Some tiles of the user's slides or patches, decoded once and kept."""

import zlib
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from coverslip.errors import FileError
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.slides.cutter import Cutter
from coverslip.slides.flat_images import read_patch
from coverslip.stream.plan import SlideJob, plan_slide
from coverslip.threads import ordered_map

_SLIDE_TILES = 24  # as many as a stain normaliser measures a slide on


@dataclass(frozen=True)
class Bundle:
    """Tiles of one size that are changed together: some of one slide's, or several patches."""

    pixels: np.ndarray
    samples: list[str]
    seeds: list[tuple[int, int]]
    of_one_slide: bool


def choose_samples(groups: pd.Series, most: int, seed: int, *, whole: bool = False) -> list[str]:
    """From as many of the groups as can be, or with `whole`, all samples of some groups."""
    rng = np.random.default_rng(seed)
    shuffled = groups.sort_index().sample(frac=1, random_state=rng)
    if not whole:
        return sorted(shuffled.groupby(shuffled).cumcount().sort_values(kind="stable").index[:most])
    sizes = shuffled.groupby(shuffled, sort=False).size()
    return sorted(groups.index[groups.isin(sizes.index[sizes.cumsum() - sizes < most])])


def _seed(sample: str, seed: int) -> int:
    return seed * 2**32 + zlib.crc32(sample.encode(errors="replace"))


def slide_tiles(job: SlideJob, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixels and coordinates of random tiles that pass the filters."""
    plan = plan_slide(job)
    with plan.cutter.slide as slide:
        ((tiling, grid),) = plan.grids.items()
        order = np.random.default_rng(_seed(job.sample, seed)).permutation(len(grid.cells))
        grid = grid.select(order[: most + most // 4 + 4])
        pixels, kept = Cutter(slide, [grid]).cut(grid)
    for rejected in job.reading.filter.rejections(pixels, tiling.mpp).values():
        kept &= ~rejected
    if not kept.any():
        raise FileError(f"{job.path}: its tiles are blurred or damaged. Scan it again.")
    return pixels[kept][:most], grid.coords[kept][:most]


def read_bundles(
    usable: Survey, recipe: Recipe, tiles: int, size: int, seed: int, workers: int, ledger: Ledger
) -> list[Bundle]:
    """`tiles` are for each slide, and `size` is the patches in a bundle."""

    def read(sample: str) -> np.ndarray | FileError:
        path = usable.source.samples[sample].path
        try:
            if not recipe.tiling:
                return read_patch(path, icc=recipe.reading.icc)[None]
            return slide_tiles(usable.job(sample, (recipe.tiling,), recipe.reading), tiles, seed)[0]
        except Exception as error:
            return FileError.about(path, error)

    found, bundles = {}, []
    for sample, pixels in zip(
        usable.contents,
        ordered_map(read, usable.contents, usable.source.at_once(workers)),
        strict=True,
    ):
        if isinstance(pixels, FileError):
            ledger.fail(sample, pixels)
        else:
            found[sample] = pixels
    for sample, pixels in found.items() if recipe.tiling else ():
        for rows in np.array_split(np.arange(len(pixels)), -(-len(pixels) // _SLIDE_TILES)):
            seeds = [(_seed(sample, seed), row) for row in rows.tolist()]
            bundles.append(Bundle(pixels[rows], [sample] * len(rows), seeds, True))
    alike = groupby(
        sorted(found, key=lambda name: found[name].shape), lambda name: found[name].shape
    )
    for names in (list(own) for _, own in alike if not recipe.tiling):
        for own in (names[start : start + size] for start in range(0, len(names), size)):
            seeds = [(_seed(sample, seed), 0) for sample in own]
            bundles.append(Bundle(np.concatenate([found[name] for name in own]), own, seeds, False))
    if not bundles:
        raise ledger.nothing_left()
    return bundles
