"""Features for a source of any kind."""

from collections.abc import Iterable

from coverslip.features.embed_patches import embed_patches
from coverslip.features.embed_slides import embed_slides
from coverslip.features.feature_set import FeatureSet
from coverslip.features.hardened_on import note_in_store
from coverslip.features.recipe import Recipe
from coverslip.features.slide_vectors import embed_whole_slides
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger
from coverslip.runtime.crew import Crew
from coverslip.settings.sources import Settings
from coverslip.store.atomic import sweep


def obtain_features(
    survey: Survey,
    samples: Iterable[str],
    recipes: list[Recipe],
    settings: Settings,
    crew: Crew,
    ledger: Ledger,
) -> list[FeatureSet]:
    """Embed what the store lacks. A sample that fails is recorded and missing from the result.

    The recipes may differ in encoder and tiling only.
    """
    if survey.features:
        return survey.features
    ledger.stage("embedding")
    sweep(settings.store_folder)
    note_in_store(recipes, settings.store_folder)
    embed = embed_slides if survey.source.kind == "slides" else embed_patches
    of_tiles = {recipe.of_tiles.key: recipe.of_tiles for recipe in recipes}
    embedded = embed(
        survey, sorted(samples), list(of_tiles.values()), settings.store_folder, crew, ledger
    )
    by_key = dict(zip(of_tiles, embedded, strict=True))
    feature_sets = [
        embed_whole_slides(by_key[recipe.of_tiles.key], recipe, settings, ledger)
        if recipe.slide_encoder
        else by_key[recipe.key]
        for recipe in recipes
    ]
    for features in feature_sets:
        features.memory_gb = settings.memory_gb
        features.release()
    if not all(features.samples for features in feature_sets):
        raise ledger.nothing_left()
    return feature_sets
