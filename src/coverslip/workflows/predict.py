"""`coverslip predict`: a run's model on new samples, with the run's own preprocessing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.sources import Source
from coverslip.cohort.targets import make_units
from coverslip.cohort.tcga import tcga_patient
from coverslip.encoders.record import AnyEncoder
from coverslip.encoders.registry import FOLDER, find_encoder
from coverslip.encoders.weights import look_in
from coverslip.errors import CoverslipError, some
from coverslip.features.embed import obtain_features
from coverslip.features.recipe import Recipe, differences
from coverslip.learn.bags import Bags
from coverslip.learn.predictor import Card, Predictor
from coverslip.ledger import Ledger, Result
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.runtime.device import choose_device
from coverslip.settings import PredictSettings
from coverslip.store.folder import OutputFolder, read_manifest
from coverslip.workflows.inputs import Inputs, Paths, Tables, gather, parse_request


@dataclass(frozen=True, kw_only=True)
class PredictResult(Result):
    out: Path
    predictions: pd.DataFrame


def predict(
    run: str | Path | None = None, source: Paths = None, table: Tables = None, **options: Any
) -> PredictResult:
    """Predict the files under `source`, or those in `table`. The keywords are `PredictSettings`."""
    request = parse_request(PredictSettings, source, table, {"run": run, **options})
    settings, ledger = request.settings, Ledger()
    device, predictors = choose_device(settings.device), _best_predictors(settings)
    owned = ["predictions.csv", "excluded.csv", SHEET]
    out = OutputFolder(settings.out, "predict", owned, request.table_files)
    from_images = any("network" in predictor.card.recipe for predictor in predictors)
    pooled = any(predictor.card.level == "patient" for predictor in predictors)
    wants_patients = pooled or bool(settings.patient)
    inputs = gather(request, ledger, wants_images=from_images, needs_patients=wants_patients)
    found, images = inputs.source, inputs.source.kind != "features"
    cards = {predictor.card.encoder: predictor.card for predictor in predictors if images}
    recipes = [_recipe(card, found, settings) for card in cards.values()]

    tables = []
    with out.listing_exclusions(ledger):
        usable = inputs.survey(inputs.samples, recipes, settings, ledger)
        sets = obtain_features(usable, usable.contents, recipes, settings, ledger)
        for predictor in predictors:
            card = predictor.card
            features = next((f for f in sets if f.name == card.encoder), sets[0])
            _require_same(card, features.recipe, found)
            ledger.rule(f"Predicting {card.target!r} with {card.model} on {card.encoder}.")
            units = _units(inputs, sorted(features.samples), card.level, ledger)
            prediction = predictor.predict(Bags(features, list(units["files"])), device)
            tables.append(predictor.rows(units.assign(label=None), prediction, "new"))
    predictions = pd.concat(tables, ignore_index=True)
    out.write("predictions.csv", predictions)
    write_contact_sheet(mask_cards(sets[0].preview_files, usable.rejected), out)
    out.finish({"rules": ledger.rules})
    return PredictResult(excluded=ledger.excluded(), out=out.path, predictions=predictions)


def _units(inputs: Inputs, samples: list[str], level: str, ledger: Ledger) -> pd.DataFrame:
    links = inputs.cohort.keep(set(samples)).links if inputs.cohort else pd.DataFrame()
    if "patient" not in links:
        links = pd.DataFrame({"sample": samples, "patient": list(map(tcga_patient, samples))})
    if level == "patient" and links["patient"].isna().any():
        ledger.rule("The run pooled by patient. With no TABLE of patients, each file stands alone.")
        level = "sample"
    return make_units(links, level, ledger)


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


def _encoder(name: str, settings: PredictSettings) -> AnyEncoder:
    places = (read_manifest(settings.run) or {})["summary"].get("weights", {})
    folder = settings.weights or (Path(places[name]) if name in places else None)
    if not name.startswith(FOLDER):
        return look_in(
            folder if settings.weights or _exists(folder) else None, [find_encoder(name)]
        )[0]
    if not _exists(folder):
        raise CoverslipError(
            f"{folder}: the run's encoder is not here. Give its folder as --weights."
        )
    return replace(find_encoder(str(folder)), name=name)


def _exists(folder: Path | None) -> bool:
    return bool(folder and folder.exists())


def _recipe(card: Card, source: Source, settings: PredictSettings) -> Recipe:
    trained_on = card.recipe.get("input", "another tool's features")
    if trained_on != source.kind:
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


def _require_same(card: Card, facts: dict[str, Any], source: Source) -> None:
    if mismatches := differences(facts, card.recipe):
        raise CoverslipError(
            f"{source.path}: its features are not those that the model was trained on: "
            f"{'; '.join(mismatches)}. Give the slides, or features made as in the run."
        )
