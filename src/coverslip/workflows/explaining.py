"""What a run shows beside its figures: maps of slides, and the worst errors among patches."""

from coverslip.explain.examples import choose_examples
from coverslip.explain.heatmaps import Mapmaker
from coverslip.explain.patches import map_embeddings, worst_errors
from coverslip.features.feature_set import FeatureSet
from coverslip.report.findings import Findings


def explain(found: Findings, feature_sets: list[FeatureSet], maker: Mapmaker, seed: int) -> None:
    by_name, target = {features.name: features for features in feature_sets}, found.target
    features = by_name[found.best.final.card.encoder]
    if target.classes and features.vectors and target.level == "sample":
        found.embedding = map_embeddings(target, features, seed)
        found.errors = worst_errors(found.best.rows[found.split], target, maker.source)
    files = dict(zip(target.units["sample"], target.units["files"], strict=True))
    for validation in filter(lambda own: own.tiles, found.ranked):
        final = validation.final
        found.maps[validation.name] = maker.draw(
            final, validation.tiles, validation.predictions, files, by_name[final.card.encoder]
        )
    # The best model that has attention is the more telling.
    shown = sorted(
        (own for own in found.ranked if own.name in found.maps),
        key=lambda own: found.maps[own.name].maps.layers[0].kind != "attention",
    )
    for validation in shown[:1]:
        drawn, features = found.maps[validation.name], by_name[validation.final.card.encoder]
        found.examples = choose_examples(drawn, validation.tiles, target, features, maker)
        found.explained = validation.name
