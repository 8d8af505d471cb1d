"""The tiles, time and disk ahead, found without loading a model."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.record import tile_encoder_of
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.slides.preview import Preview
from coverslip.stream.plan import NoTissueError, SlideJob, plan_slide
from coverslip.stream.tiles import Failure, attempt
from coverslip.threads import ordered_map

SAMPLED_SLIDES = 30
_PREVIEW_BYTES = 100_000
_PREVIEWS_KEPT = 300
_SHARE_OF_PEAK = 0.9  # what the encoders reach of a large matrix product's speed


@dataclass
class TileCounts:
    by_sample: dict[str, list[int]] = field(default_factory=dict)
    """One count for each recipe. Slides that failed are missing."""
    counted: set[str] = field(default_factory=set)
    """Those whose tissue was found. The others' counts are estimates."""
    previews: dict[str, Preview] = field(default_factory=dict)

    def keep_preview(self, sample: str, preview: Preview) -> None:
        self.previews[sample] = preview
        if len(self.previews) > _PREVIEWS_KEPT:
            del self.previews[
                min(self.previews, key=lambda s: sum(self.previews[s].concerns().values()))
            ]


def count_tiles(
    survey: Survey,
    samples: list[str],
    recipes: list[Recipe],
    every: bool,
    workers: int,
    ledger: Ledger,
) -> TileCounts:
    """Find the tissue of slides of all sizes, and scale to the rest by their area."""
    if survey.source.kind != "slides":
        features = next(iter(survey.features), None)
        sizes = {s: [features.mean(s)[1]] if features else [1] * len(recipes) for s in samples}
        return TileCounts(sizes, set(samples))

    def area(sample: str) -> float:
        return survey.slides[sample].area_um2

    def look(job: SlideJob) -> tuple[list[int], Preview]:
        plan = plan_slide(replace(job, calibrate=None))
        plan.cutter.slide.close()
        return [len(plan.grids[r.tiling].cells) for r in recipes if r.tiling], plan.preview

    by_area, counts = sorted(samples, key=area), TileCounts()
    spaced = np.linspace(0, len(samples) - 1, len(samples) if every else SAMPLED_SLIDES)
    chosen = sorted({by_area[round(place)] for place in spaced})
    looks = ordered_map(
        lambda s: attempt(survey.job_for(s, recipes), look), chosen, survey.source.at_once(workers)
    )
    for sample, found in zip(chosen, looks, strict=True):
        if isinstance(found, Failure):
            ledger.fail(sample, found.error)
            if isinstance(found.error, NoTissueError):
                counts.keep_preview(sample, found.error.preview)
        else:
            counts.by_sample[sample] = found[0]
            counts.counted.add(sample)
            counts.keep_preview(sample, found[1])
    total = np.sum([*counts.by_sample.values(), [0] * len(recipes)], axis=0)
    density = total / sum(map(area, chosen))
    for sample in set(samples) - set(chosen):
        counts.by_sample[sample] = np.rint(density * area(sample)).astype(int).tolist()
    return counts


def _cpu_flops() -> float:
    square, best = np.ones((768, 768), np.float32), np.inf
    for _ in range(10):
        started = time.perf_counter()
        square @ square
        best = min(best, time.perf_counter() - started)
    return 2 * 768**3 / best


def embedding_cost(counts: TileCounts, recipes: list[Recipe]) -> tuple[float, float]:
    """Seconds on this machine's CPU in float32, and bytes in the store, if it is empty."""
    flop = size = 0.0
    counted = set()
    for place, recipe in enumerate(recipes):
        tiles = sum(own[place] for own in counts.by_sample.values())
        if recipe.slide_encoder:
            flop += tiles * recipe.slide_encoder.gflop * 1e9
        if (recipe.encoder.name, recipe.tiling) not in counted:
            counted.add((recipe.encoder.name, recipe.tiling))
            flop += tiles * recipe.encoder.gflop * 1e9
            size += tiles * (4 * recipe.encoder.width + 16)
            size += len(counts.by_sample) * _PREVIEW_BYTES * bool(recipe.tiling)
    return flop and flop / (_SHARE_OF_PEAK * _cpu_flops()), size


def tile_costs(feature_sets: list[FeatureSet], recipes: list[Recipe]) -> dict[str, float]:
    """GFLOP for one tile, by encoder, where it is known."""
    records = CATALOGUE | {recipe.name: recipe.record for recipe in recipes}
    known = (features.name for features in feature_sets if features.name in records)
    return {name: cost for name in known if (cost := tile_encoder_of(records[name]).gflop)}
