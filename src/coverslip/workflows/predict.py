"""`coverslip predict`: a run's model on new samples, with the run's own preprocessing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.link import Cohort, with_patients
from coverslip.cohort.targets import make_units
from coverslip.cohort.tcga import tcga_patient
from coverslip.errors import CoverslipError, count, some
from coverslip.explain.atlas import ATLAS
from coverslip.explain.heatmaps import Mapmaker
from coverslip.features.embed import obtain_features
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.bags import Bags
from coverslip.learn.evidence import predict_with_tiles
from coverslip.learn.familiarity import novelty
from coverslip.learn.predictor import Card, Predictor
from coverslip.ledger import Ledger, Result
from coverslip.report import tables
from coverslip.report.findings import Findings
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.report.run_page import write_run_page
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import choose_device
from coverslip.settings.commands import PredictSettings
from coverslip.store.folder import OutputFolder
from coverslip.store.journal import journalled
from coverslip.store.keys import mark
from coverslip.workflows.class_maps import map_classes, on_slides, write_map_page
from coverslip.workflows.external import outcome_settings, read_truth, score_external
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request
from coverslip.workflows.stored_run import best_predictors, own_samples, recipe_for, require_same

_SCORED = ("metrics", "classes", "calibration", "risk_groups")


@dataclass(frozen=True, kw_only=True)
class PredictResult(Result):
    out: Path
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    """Empty, like the summary, unless the table gives outcomes."""
    summary: str


@journalled()
def predict(
    run: str | Path | None = None, source: Paths = None, table: Tables = None, **options: Any
) -> PredictResult:
    """Predict the files under `source`, or those in `table`. The keywords are `PredictSettings`."""
    request = parse_request(PredictSettings, source, table, {"run": run, **options})
    settings, ledger = request.settings, Ledger()
    crew = Crew(settings)
    predictors = best_predictors(settings)
    cards = [predictor.card for predictor in predictors]
    if settings.target and len({card.target for card in cards if card.kind != "survival"}) != 1:
        raise CoverslipError(
            "--target needs a run with one target. Name the columns as the run did."
        )
    from_images = any("network" in card.recipe for card in cards)
    wants_patients = any(card.level == "patient" for card in cards) or bool(settings.patient)
    hints = [
        c
        for card in cards
        for c in (card.target, *outcome_settings(card, settings).survival_columns)
    ]
    encoders = sorted({card.encoder for card in cards} - {"features"})
    inputs = gather(
        request,
        ledger,
        wants_images=from_images,
        needs_patients=wants_patients,
        hints=hints,
        encoders=encoders or None,
    )
    as_maps = inputs.source.kind == "slides" and cards[0].recipe.get("input") == "patches"
    scored = [*(f"{name}.csv" for name in _SCORED), "report.html", "figures"] * bool(inputs.cohort)
    owned = ["predictions.csv", "excluded.csv", SHEET]
    owned += [ATLAS, *(["maps", "report.html"] if as_maps else ["heatmaps", *scored])]
    out = OutputFolder(settings.out, "predict", owned, request.table_files)
    maker = Mapmaker(inputs.source, out)
    by_encoder = {card.encoder: card for card in cards if inputs.source.kind != "features"}
    recipes = [recipe_for(card, inputs.source, settings) for card in by_encoder.values()]
    if as_maps:
        recipes = [
            on_slides(recipe, by_encoder[recipe.name], settings, ledger) for recipe in recipes
        ]
    elif settings.tile_px or settings.mpp or settings.tissue != "detect":
        raise CoverslipError("--tile-px, --mpp and --tissue are for a patch model on slides.")
    wanted = [own_samples(inputs.samples, inputs.cohort, card, settings) for card in cards]

    with out.listing_exclusions(ledger), crew:
        for sample in inputs.samples.difference(*wanted):
            ledger.exclude(sample, "cohort", "the run has no model for its cohort")
        usable = inputs.survey(set().union(*wanted), recipes, settings, ledger)
        sets = obtain_features(usable, usable.contents, recipes, settings, crew, ledger)
        ledger.stage("predicting")
        results: list[tuple[pd.DataFrame, Any]] = []
        for predictor, samples in zip(predictors, wanted, strict=True):
            features = next((f for f in sets if f.name == predictor.card.encoder), sets[0])
            keys = features.contents or usable.contents
            contents = {sample: keys[sample] for sample in sorted(samples & features.samples)}
            cohort = inputs.cohort and inputs.cohort.keep(set(contents))
            if as_maps and contents:
                units = _units(cohort, list(contents), "sample", ledger)
                results.append(map_classes(predictor, features, units, settings, maker))
            elif contents:
                require_same(predictor.card, features.recipe, inputs.source)
                results.append(
                    _apply(predictor, features, contents, cohort, settings, maker, ledger)
                )
    predictions = pd.concat([rows for rows, _ in results], ignore_index=True)
    findings = [found for _, found in results if isinstance(found, Findings)]
    out.write("predictions.csv", predictions)
    maker.atlas.write(out)
    masks = mask_cards(sets[0].preview_files, usable.rejected)
    write_contact_sheet(masks, out)
    written = tables.write_tables(findings, out, _SCORED)
    if as_maps:
        write_map_page([section for _, section in results], ledger, out)
    elif findings:
        title = "External validation: " + ", ".join(dict.fromkeys(f.target.name for f in findings))
        facts = [features.recipe for features in sets]
        write_run_page(findings, facts, recipes, ledger, out, settings.figure_format, masks, title)
    out.finish({"rules": ledger.rules})
    return PredictResult(
        excluded=ledger.excluded(),
        out=out.path,
        predictions=predictions,
        metrics=written["metrics"],
        summary="\n".join(found.headline() for found in findings),
    )


def _units(cohort: Cohort | None, samples: list[str], level: str, ledger: Ledger) -> pd.DataFrame:
    links = cohort.links if cohort else pd.DataFrame()
    if "patient" not in links:
        links = pd.DataFrame({"sample": samples, "patient": list(map(tcga_patient, samples))})
    if level == "patient" and links["patient"].isna().any():
        ledger.rule("The run pooled by patient. With no TABLE of patients, each file stands alone.")
        level = "sample"
    return make_units(links, level, ledger).reset_index(drop=True)


@contextmanager
def _if_possible(required: bool, ledger: Ledger) -> Iterator[None]:
    """A table that only names the files is no mistake, unless scoring was asked for."""
    try:
        yield
    except CoverslipError as error:
        if required:
            raise
        ledger.rule(f"The predictions are not scored. {error}")


def _flag(rows: pd.DataFrame, column: str, text: str, ledger: Ledger) -> None:
    if len(flagged := rows["sample"][rows[column].fillna(False)]):
        ledger.rule(f"{count(len(flagged), 'sample')} of {len(rows):,} {text}: {some(flagged, 3)}.")


def _seen(card: Card, units: pd.DataFrame, contents: dict[str, str]) -> pd.Series:
    """By the patient's id, or by the content of any of their files, even if renamed."""
    known, owners = set(card.seen or ()), units["patient"].fillna(units["sample"])
    names = (
        [owner, *(contents[file] for file in files)]
        for owner, files in zip(owners, units["files"], strict=True)
    )
    seen = pd.Series([not known.isdisjoint(map(mark, own)) for own in names], dtype="boolean")
    return seen.groupby(owners).transform("any").mask(pd.Series(card.seen is None, seen.index))


def _apply(
    predictor: Predictor,
    features: FeatureSet,
    contents: dict[str, str],
    cohort: Cohort | None,
    settings: PredictSettings,
    maker: Mapmaker,
    ledger: Ledger,
) -> tuple[pd.DataFrame, Findings | None]:
    card, target, reading = predictor.card, None, Ledger(silent=True)
    ledger.rule(f"Predicting {card.target!r} with {card.model} on {card.encoder}.")
    units = _units(cohort, list(contents), card.level, ledger)
    asked = settings.survival_columns if card.kind == "survival" else settings.target
    with _if_possible(bool(asked), ledger):
        if cohort and "patient" not in cohort.links:
            cohort = with_patients(cohort, Ledger(silent=True))
            units["patient"] = units["sample"].map(
                cohort.links.groupby("sample")["patient"].first()
            )
        target = read_truth(cohort, card, settings, reading) if cohort else None
        ledger.take_exclusions(reading, "scoring")
        for rule in reading.rules:
            ledger.rule(rule)
    if target:
        units = units.merge(target.units.drop(columns=["patient", "files"]), "left", "sample")
    bags, device = Bags(features, list(units["files"])), choose_device(settings.device)
    output, tiles = predict_with_tiles(predictor, bags, device)
    rows = predictor.rows(units, output, "new")
    if tiles:
        files = dict(zip(units["sample"], bags.files, strict=True))
        maker.draw(predictor, tiles, rows, files, features)
    rows["seen_in_training"] = _seen(card, units, contents)
    rows["novelty"] = novelty(predictor.tensors, bags.means())
    rows["unlike_training"] = (rows["novelty"] > 1).astype("boolean").mask(rows["novelty"].isna())
    _flag(rows, "seen_in_training", "share a patient's id or a file with the training", ledger)
    _flag(
        rows, "unlike_training", "lie outside the training data (about 1% would by chance)", ledger
    )
    return rows, score_external(target, predictor, rows, output, ledger) if target else None
