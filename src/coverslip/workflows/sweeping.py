"""What `robustness` and `harden` share: their images, and the sweep over them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from coverslip.cohort.link import with_patients
from coverslip.cohort.table import patient_columns
from coverslip.cohort.tcga import tcga_patient
from coverslip.errors import CoverslipError, count
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import choose_device, to_device
from coverslip.settings.variation import HardenSettings, RobustnessSettings
from coverslip.stain.changes import prepare_change
from coverslip.variation.sampling import Bundle, read_bundles
from coverslip.variation.sweep import Swept, sweep
from coverslip.workflows.inputs import Inputs, gather
from coverslip.workflows.requests import Request

_FEWEST_TILES, _MOST_TILES = 4, 20_000

Strips = dict[str, dict[float, np.ndarray]]
"""One tile by change and severity."""


def gather_images(request: Request, ledger: Ledger) -> tuple[Inputs, pd.Series]:
    """And each sample's patient, or else the sample itself."""
    inputs, named = (
        gather(request, ledger, wants_images=True, needs_patients=bool(request.settings.patient)),
        request.settings.patient,
    )
    if inputs.source.kind == "features":
        raise CoverslipError(f"{inputs.source.path}: holds features. Give the slides or patches.")
    cohort = inputs.cohort
    if cohort and not named and (cohort.table.patient or patient_columns(cohort.table)):
        cohort = with_patients(cohort, ledger)
    if cohort and "patient" in cohort.links:
        return replace(inputs, cohort=cohort), cohort.links.groupby("sample")["patient"].first()
    samples = pd.Series(sorted(inputs.samples), sorted(inputs.samples))
    if (barcodes := samples.map(tcga_patient)).isna().any():
        ledger.rule(
            "No patients are known, so each file counts as one. If some share one, give TABLE."
        )
    return inputs, barcodes.fillna(samples)


def require_tile_encoders(recipes: list[Recipe]) -> None:
    for recipe in recipes:
        if recipe.slide_encoder:
            raise CoverslipError(
                f"{recipe.name} takes whole slides. Pass --encoder {recipe.encoder.name}."
            )


def scale_of(recipe: Recipe, stated: float | None, ledger: Ledger) -> float:
    """Microns per pixel, by which the changes are sized."""
    if recipe.tiling or stated:
        return recipe.tiling.mpp if recipe.tiling else stated or 0
    ledger.rule(
        f"The patches state no scale, so sizes are in pixels as if at {recipe.name}'s own "
        f"{recipe.encoder.mpp:g} µm/px. Give --mpp if you know theirs."
    )
    return recipe.encoder.mpp


def _strips(
    bundles: list[Bundle], mpp: float, changes: list[str], severities: list[float]
) -> Strips:
    """Of a tile with much detail."""
    bundle = max(bundles[:16], key=lambda own: own.pixels[0].std())
    tile = to_device(bundle.pixels[:1], choose_device("cpu"))
    graded = {name: prepare_change(name, tile, bundle.seeds[:1], mpp) for name in changes}
    return {
        n: {s: at(s)[0].permute(1, 2, 0).numpy() for s in (0, *severities)}
        for n, at in graded.items()
    }


def sweep_all(
    usable: Survey,
    recipes: list[Recipe],
    changes: list[str],
    severities: list[float],
    tiles: int,
    settings: RobustnessSettings | HardenSettings,
    crew: Crew,
    ledger: Ledger,
) -> tuple[list[Swept], Strips]:
    """A recipe with a normaliser is swept without it first. Equal tilings share their tiles."""
    if recipes[0].tiling and tiles * len(usable.contents) > _MOST_TILES:
        raise CoverslipError(
            f"That is over the limit of {_MOST_TILES:,} tiles. Lower --tiles or --samples."
        )
    recipes = [own for r in recipes for own in ([replace(r, stain=None), r] if r.stain else [r])]
    bundles = {
        tiling: read_bundles(
            usable, recipe, tiles, crew.batch_size, settings.seed, crew.seat.workers, ledger
        )
        for tiling, recipe in {recipe.tiling: recipe for recipe in recipes}.items()
    }
    groups: dict[tuple, list[Recipe]] = {}
    for recipe in recipes:
        mpp = scale_of(recipe, settings.mpp, ledger)
        groups.setdefault((recipe.tiling, mpp), []).append(recipe)
    if (size := min(sum(len(b.samples) for b in own) for own in bundles.values())) < _FEWEST_TILES:
        raise CoverslipError(
            f"{usable.source.path}: gives {count(size, 'tile')}, too few to compare."
        )
    sweeps: list[Swept] = []
    ledger.stage("embedding")
    for (tiling, mpp), own in groups.items():
        sweeps += sweep(bundles[tiling], own, mpp, changes, severities, crew, ledger)
    tiling, mpp = next(iter(groups))
    return sweeps, _strips(bundles[tiling], mpp, changes, severities)
