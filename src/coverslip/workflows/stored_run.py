"""A finished run's models, and the recipes by which to embed new samples for them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from coverslip.cohort.link import Cohort
from coverslip.cohort.sources import Source
from coverslip.cohort.traits import one_value
from coverslip.encoders.record import AnyEncoder
from coverslip.encoders.registry import FOLDER, find_encoder
from coverslip.encoders.weights import look_in
from coverslip.errors import CoverslipError, some
from coverslip.features.recipe import Recipe, differences
from coverslip.learn.predictor import Card, Predictor
from coverslip.learn.registry import model_name
from coverslip.settings.commands import PredictSettings
from coverslip.store.folder import read_manifest
from coverslip.workflows.srma import srma_predictor


def _summary(run: Path) -> dict[str, Any]:
    manifest = read_manifest(run) or {}
    if manifest.get("command") != "run" or "summary" not in manifest:
        raise CoverslipError(
            f"{run}: holds no finished run. Give the --out folder of `coverslip run`."
        )
    return manifest["summary"]


def best_predictors(settings: PredictSettings) -> list[Predictor]:
    """For each target and cohort, the best cross-validated pair that the settings allow."""
    if settings.run.is_file() and settings.run.suffix.lower() in (".pth", ".pt"):
        return [srma_predictor(settings.run)]
    ranked = [Predictor.load(settings.run / "models" / m) for m in _summary(settings.run)["models"]]
    model = settings.model and model_name(settings.model)
    best: dict[tuple[str, str], Predictor] = {}
    for predictor in ranked:
        card = predictor.card
        wishes = (
            (settings.encoder, card.encoder),
            (model, card.model),
            (settings.cohort, card.cohort),
        )
        if all(wish is None or wish.casefold() == own.casefold() for wish, own in wishes):
            best.setdefault((card.target, card.cohort), predictor)
    if not best:
        pairs = {
            f"--encoder {c.encoder} --model {c.model}" + f" --cohort {c.cohort}" * bool(c.by)
            for c in (predictor.card for predictor in ranked)
        }
        raise CoverslipError(
            f"{settings.run}: has no such pair. Choose from {some(sorted(pairs), 20)}."
        )
    for predictor in best.values():
        model_name(predictor.card.model)  # before any slide is embedded
    return [best[task] for task in sorted(best)]


def predictors_by_encoder(settings: PredictSettings, encoders: list[str]) -> list[Predictor]:
    """The best of each of those encoders, or of all."""
    names = [find_encoder(name).name if Path(name).is_dir() else name for name in encoders]
    each = [settings.model_copy(update={"encoder": name}) for name in names] or [settings]
    return [predictor for own in each for predictor in best_predictors(own)]


def own_samples(
    samples: set[str], cohort: Cohort | None, card: Card, settings: PredictSettings
) -> set[str]:
    """Those that belong to the model's cohort."""
    if not card.by or settings.cohort:
        return samples
    with suppress(CoverslipError):
        if cohort:
            names = one_value(cohort, cohort.table.find(card.by, "--by"), "sample")
            return set(names.index[names.str.casefold() == card.cohort.casefold()])
    raise CoverslipError(
        f"{settings.run}: has a model for each {card.by!r}. Give a TABLE with that column, or "
        f"choose one, as in --cohort {card.cohort}."
    )


def _encoder(name: str, settings: PredictSettings) -> AnyEncoder:
    if settings.run.is_file():
        return find_encoder(name)
    then = _summary(settings.run).get("weights", {}).get(name)
    folder = settings.weights or (Path(then) if then and Path(then).exists() else None)
    if not name.startswith(FOLDER):
        return look_in(folder, [find_encoder(name)])[0]
    if not folder or not folder.is_dir():
        raise CoverslipError(
            f"{folder or then}: the run's encoder is not there. Give its folder as --weights."
        )
    return replace(find_encoder(str(folder)), name=name)


def recipe_for(card: Card, source: Source, settings: PredictSettings, maps: bool = True) -> Recipe:
    """With `maps`, a patch model may take slides."""
    trained_on = card.recipe.get("input", "another tool's features")
    if trained_on != source.kind and (trained_on, source.kind, maps) != ("patches", "slides", True):
        raise CoverslipError(
            f"{source.path}: holds {source.kind}, but the model was trained on {trained_on}. "
            f"Give it {trained_on} too."
        )
    recipe = Recipe.from_facts(card.recipe, _encoder(card.encoder, settings))
    if differences(recipe.facts, card.recipe):
        raise CoverslipError(
            f"{recipe.record.weights.path or card.encoder}: is not the {card.encoder} that the run "
            "used. Give the same weights, with --weights."
        )
    return recipe


def require_same(card: Card, facts: dict[str, Any], source: Source) -> None:
    if mismatches := differences(facts, card.recipe):
        raise CoverslipError(
            f"{source.path}: its features are not those that the model was trained on: "
            f"{'; '.join(mismatches)}. Give the slides, or features made as in the run"
            + (
                f", in a folder named {card.encoder}."
                if facts["encoder"] == "features" != card.encoder
                else "."
            )
        )
