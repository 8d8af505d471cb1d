"""Features for a source of any kind."""

from collections.abc import Iterable

from coverslip.cohort.sources import Source
from coverslip.encoders.registry import find_encoders
from coverslip.errors import CoverslipError
from coverslip.features.embed_patches import embed_patches
from coverslip.features.embed_slides import embed_slides
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.settings import EmbedSettings, Settings
from coverslip.slides.grid import Tiling
from coverslip.store.atomic import sweep


def choose_recipes(source: Source, settings: EmbedSettings, ledger: Ledger) -> list[Recipe]:
    if source.kind != "slides" and (settings.tile_px or settings.mpp):
        raise CoverslipError(
            f"{source.path}: holds {source.kind}, and --tile-px and --mpp apply to slides. "
            "Leave them out."
        )
    if source.kind == "features":
        if settings.encoder:
            raise CoverslipError(f"{source.path}: holds features already. Leave out --encoder.")
        return []
    encoders = find_encoders(settings.encoder)
    if source.kind == "patches":
        ledger.rule("Each patch is embedded whole.")
        return [Recipe(encoder, None) for encoder in encoders]
    recipes = []
    for encoder in encoders:
        tiling = Tiling(settings.tile_px or encoder.tile_px, settings.mpp or encoder.mpp)
        ledger.rule(f"{encoder.name} takes tiles of {tiling.tile_px} px at {tiling.mpp:g} µm/px.")
        recipes.append(Recipe(encoder, tiling))
    return recipes


def obtain_features(
    survey: Survey,
    samples: Iterable[str],
    recipes: list[Recipe],
    settings: Settings,
    ledger: Ledger,
) -> list[FeatureSet]:
    """Embed what the store lacks. A sample that fails is recorded and missing from the result."""
    if survey.features:
        return [survey.features]
    sweep(settings.store_folder)
    embed = embed_slides if survey.source.kind == "slides" else embed_patches
    feature_sets = embed(survey, sorted(samples), recipes, settings, ledger)
    if not all(features.samples for features in feature_sets):
        raise ledger.nothing_left()
    return feature_sets
