"""`coverslip run`: embed, validate, refit, report."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.duplicates import drop_duplicates
from coverslip.cohort.link import Cohort
from coverslip.cohort.sources import Source
from coverslip.cohort.table import table_from_frame
from coverslip.cohort.targets import describe
from coverslip.errors import CoverslipError
from coverslip.explain.examples import choose_examples
from coverslip.explain.heatmaps import write_heatmaps
from coverslip.features.embed import obtain_features
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe, choose_recipes
from coverslip.learn.patients import patient_table
from coverslip.learn.registry import FOR_BAGS, FOR_VECTORS, model_names
from coverslip.learn.validation import validate
from coverslip.ledger import Ledger, Result
from coverslip.report.findings import Findings, pair_name
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.report.run_page import write_run_page
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.settings import Study
from coverslip.store.folder import OutputFolder
from coverslip.threads import available_cores
from coverslip.workflows.inputs import Paths, Request, Tables, frame_name, gather, parse_request
from coverslip.workflows.study import (
    Task,
    encoder_name,
    make_tasks,
    study_file,
    versions,
    weights_places,
)

log = logging.getLogger("coverslip")

_TABLES = ("metrics.csv", "predictions.csv", "patients.csv", "excluded.csv")
OWNED = (*_TABLES, "study.toml", "report.html", SHEET, "models", "figures", "heatmaps")
_TRAINING_THREADS = 8  # the networks are small, and more threads only contend


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    out: Path
    report: Path
    summary: str
    """The result, in one sentence for each target."""
    metrics: pd.DataFrame
    predictions: pd.DataFrame
    patients: pd.DataFrame


def run(source: Paths = None, table: Tables = None, **options: Any) -> RunResult:
    """Carry out a study. `source` may be a `study.toml`; the keywords are those of `Study`."""
    request, ledger = parse_request(Study, source, table, options), Ledger()
    study, models = request.settings, model_names(request.settings.model)
    if not study.table or not study.target:
        raise CoverslipError("Give TABLE, and --target: its column of classes to predict.")
    choose_device(study.device)
    copies = [frame_name(place) for place in request.frames]
    out = OutputFolder(study.out, "run", [*OWNED, *copies], request.table_files)
    inputs = gather(request, ledger, wants_images=bool(study.encoder), needs_patients=True)
    cohort, recipes = inputs.cohort, choose_recipes(inputs.source, study, ledger)
    assert cohort

    with out.listing_exclusions(ledger):
        # Splitting comes first and again after each loss, so a hopeless study costs nothing.
        usable = inputs.survey(_files(make_tasks(cohort, study, ledger)), recipes, study, ledger)
        cohort = drop_duplicates(cohort.keep(set(usable.contents)), usable.contents, ledger)
        tasks = make_tasks(cohort, study, ledger)
        for target, _ in tasks:
            ledger.say(describe(target))
        feature_sets = obtain_features(usable, _files(tasks), recipes, study, ledger)
        cohort = cohort.keep(set.intersection(*(features.samples for features in feature_sets)))
        tasks = make_tasks(cohort, study, ledger)
        _announce(tasks, study, ledger)
        models = models or _default_models(tasks, feature_sets[0])
        findings = _validate(tasks, feature_sets, models, study)

    _write_study(request, cohort, tasks, recipes, models, out)
    _explain(findings, feature_sets, inputs.source, out)
    masks = mask_cards(feature_sets[0].preview_files, usable.rejected)
    write_contact_sheet(masks, out)
    write_run_page(study.title, findings, feature_sets, recipes, masks, ledger, versions(), out)
    return _publish(findings, weights_places(study, recipes), ledger, out)


def _write_study(
    request: Request[Study],
    cohort: Cohort,
    tasks: list[Task],
    recipes: list[Recipe],
    models: list[str],
    out: OutputFolder,
) -> None:
    tables = list(request.settings.table)
    for place, frame in request.frames.items():
        tables[place] = out.write(frame_name(place), table_from_frame(frame, "").cells)
    resolved: dict[str, Any] = {"table": tables, "model": models, "level": tasks[0][0].level}
    resolved["id"] = cohort.id_column
    if len(tables) == 1:  # joined tables may each call the patient something else
        resolved["patient"] = cohort.patient_column
    if recipes:
        resolved["encoder"] = [encoder_name(recipe) for recipe in recipes]
    tilings = {recipe.tiling for recipe in recipes}
    if len(tilings) == 1 and (tiling := tilings.pop()):
        resolved |= tiling._asdict()
    if len(tasks) == 1:
        resolved["positive"] = tasks[0][0].positive
    out.write("study.toml", study_file(request.settings, resolved))


def _files(tasks: list[Task]) -> set[str]:
    return set().union(*(target.files for target, _ in tasks))


def _announce(tasks: list[Task], study: Study, ledger: Ledger) -> None:
    for target, splits in tasks:
        ledger.rule(describe(target))
        pooled = target.level == "patient"
        ledger.rule("A patient's files are pooled." if pooled else "Each file is predicted.")
        origin = f"with column {study.split!r}" if study.split else f"with seed {study.seed}"
        test = f" {splits.test.sum():,} samples are kept for the test." if splits.test.any() else ""
        ledger.rule(f"{len(splits.numbers)} folds by patient, made {origin}.{test}")


def _default_models(tasks: list[Task], features: FeatureSet) -> list[str]:
    pooled = any(len(files) > 1 for target, _ in tasks for files in target.units["files"])
    bags = pooled or any(features.mean(sample)[1] > 1 for sample in _files(tasks))
    return FOR_BAGS if bags else FOR_VECTORS


def _validate(
    tasks: list[Task], feature_sets: list[FeatureSet], models: list[str], study: Study
) -> list[Findings]:
    findings, device = [Findings(target) for target, _ in tasks], choose_device(study.device)
    with torch_threads(min(study.workers or available_cores(), _TRAINING_THREADS)):
        for features in feature_sets:
            for (target, splits), found in zip(tasks, findings, strict=True):
                for model in models:
                    validation = validate(target, splits, features, model, study.seed, device)
                    found.validations.append(validation)
                    log.info(
                        f"{target.name}: {pair_name(validation)} has a cross-validated AUROC of "
                        f"{validation.scores['cv'].auroc:.3f} ({validation.seconds:.1f} s)."
                    )
            features.release()
    return findings


def _explain(
    findings: list[Findings], feature_sets: list[FeatureSet], source: Source, out: OutputFolder
) -> None:
    by_name = {features.name: features for features in feature_sets}
    for found in findings:
        for validation in filter(lambda v: v.attention, found.validations):
            features = by_name[validation.final.card.encoder]
            maps = write_heatmaps(validation, features, out)
            examples = choose_examples(validation, found.target, features, source, maps)
            found.examples[pair_name(validation)] = examples


def _publish(
    findings: list[Findings], places: dict[str, str], ledger: Ledger, out: OutputFolder
) -> RunResult:
    validations = [validation for found in findings for validation in found.validations]
    patients = pd.concat([patient_table(f.target, f.validations) for f in findings], axis=1)
    tables = {
        "metrics": pd.concat([v.metrics() for v in validations], ignore_index=True),
        "predictions": pd.concat([v.predictions for v in validations], ignore_index=True),
        "patients": patients.sort_index().rename_axis("patient").reset_index(),
    }
    for name, table in tables.items():
        out.write(f"{name}.csv", table)
    for validation in validations:
        validation.final.save(out)
    ranked = sorted(validations, key=lambda validation: -validation.scores["cv"].auroc)
    models = [validation.final.card.folder for validation in ranked]
    out.finish({"rules": ledger.rules, "models": models, "weights": places})
    return RunResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        summary="\n".join(found.headline() for found in findings),
        **tables,
    )
