"""`coverslip predict`: a run's model on new samples, with the run's own preprocessing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.sources import Source, find_samples
from coverslip.cohort.tcga import tcga_patient
from coverslip.encoders.registry import find_encoder
from coverslip.errors import CoverslipError, some
from coverslip.features.embed import obtain_features
from coverslip.features.recipe import Recipe, differences
from coverslip.features.survey import survey
from coverslip.learn.bags import Bags
from coverslip.learn.predictor import Card, Predictor
from coverslip.ledger import Ledger, Result
from coverslip.runtime.device import choose_device
from coverslip.settings import PredictSettings
from coverslip.slides.grid import Tiling
from coverslip.store.folder import OutputFolder, read_manifest


@dataclass(frozen=True, kw_only=True)
class PredictResult(Result):
    out: Path
    predictions: pd.DataFrame


def predict(
    run: str | Path | None = None, source: str | Path | None = None, **options: Any
) -> PredictResult:
    """Predict each file under `source`. The keywords are those of `PredictSettings`."""
    settings = PredictSettings.parse({"run": run, "source": source, **options})
    ledger, device = Ledger(), choose_device(settings.device)
    predictors = _best_predictors(settings)
    out = OutputFolder(settings.out, "predict", ["predictions.csv", "excluded.csv"])
    from_images = any("network" in predictor.card.recipe for predictor in predictors)
    found = find_samples(
        settings.source, ledger, wants_images=from_images, skip=[settings.store_folder]
    )
    images = found.kind != "features"
    recipes = {p.card.encoder: _recipe(p.card, found) for p in predictors if images}

    tables = []
    with out.listing_exclusions(ledger):
        usable = survey(found, found.samples, settings, ledger)
        sets = obtain_features(usable, usable.contents, list(recipes.values()), settings, ledger)
        for predictor in predictors:
            card = predictor.card
            features = next((f for f in sets if f.name == card.encoder), sets[0])
            _require_same(card, features.recipe, found)
            ledger.rule(f"Predicting {card.target!r} with {card.model} on {card.encoder}.")
            if card.level == "patient":
                ledger.rule("The run pooled each patient's files. Here each file stands alone.")
            samples = sorted(features.samples)
            prediction = predictor.predict(Bags(features, [(name,) for name in samples]), device)
            units = {"sample": samples, "patient": list(map(tcga_patient, samples)), "label": None}
            tables.append(predictor.rows(pd.DataFrame(units), prediction, "new"))
    predictions = pd.concat(tables, ignore_index=True)
    out.write("predictions.csv", predictions)
    out.finish({"rules": ledger.rules})
    return PredictResult(excluded=ledger.excluded(), out=out.path, predictions=predictions)


def _best_predictors(settings: PredictSettings) -> list[Predictor]:
    """For each target, the best cross-validated pair among those that the settings allow."""
    manifest = read_manifest(settings.run) or {}
    if manifest.get("command") != "run" or "summary" not in manifest:
        raise CoverslipError(
            f"{settings.run}: holds no finished run. Give the --out folder of `coverslip run`."
        )
    ranked = [Predictor.load(settings.run / "models" / m) for m in manifest["summary"]["models"]]
    best: dict[str, Predictor] = {}
    for predictor in ranked:
        card = predictor.card
        wishes = (settings.encoder, card.encoder), (settings.model, card.model)
        if all(wish is None or wish.casefold() == own.casefold() for wish, own in wishes):
            best.setdefault(card.target, predictor)
    if not best:
        pairs = sorted({f"--encoder {p.card.encoder} --model {p.card.model}" for p in ranked})
        raise CoverslipError(f"{settings.run}: has no such pair. Choose from {some(pairs, 20)}.")
    return [best[target] for target in sorted(best)]


def _recipe(card: Card, source: Source) -> Recipe:
    trained_on = card.recipe.get("input", "another tool's features")
    if trained_on != source.kind:
        raise CoverslipError(
            f"{source.path}: holds {source.kind}, but the model was trained on {trained_on}. "
            f"Give it {trained_on} too."
        )
    slides = source.kind == "slides"
    tiling = Tiling(card.recipe["tile_px"], card.recipe["mpp"]) if slides else None
    recipe = Recipe(find_encoder(card.encoder), tiling)
    _require_same(card, recipe.facts, source)
    return recipe


def _require_same(card: Card, facts: dict[str, Any], source: Source) -> None:
    if mismatches := differences(facts, card.recipe):
        raise CoverslipError(
            f"{source.path}: its features are not those that the model was trained on: "
            f"{'; '.join(mismatches)}. Give the slides, or features made as in the run."
        )
