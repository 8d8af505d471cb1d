"""`coverslip run`: embed, validate, refit, report."""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.duplicates import drop_duplicates
from coverslip.cohort.link import Cohort
from coverslip.cohort.table import table_from_frame
from coverslip.cohort.targets import describe
from coverslip.errors import CoverslipError
from coverslip.explain.atlas import ATLAS
from coverslip.explain.heatmaps import Mapmaker
from coverslip.features.cost import tile_costs
from coverslip.features.embed import obtain_features
from coverslip.features.hardened_on import hardened_on, with_hardened
from coverslip.features.recipe import Recipe, choose_recipes
from coverslip.features.survey import Survey
from coverslip.learn.fold_models import save_folds
from coverslip.learn.predictor import Predictor
from coverslip.ledger import Ledger, Result
from coverslip.report import tables
from coverslip.report.findings import Findings
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.report.methods import methods_paragraph
from coverslip.report.pages import versions
from coverslip.report.run_page import write_run_page
from coverslip.runtime.crew import Crew
from coverslip.settings.study import Study
from coverslip.settings.study_file import study_in
from coverslip.store.folder import OutputFolder, read_manifest
from coverslip.store.journal import journalled
from coverslip.store.keys import mark
from coverslip.workflows.comparing import asked_models, compare
from coverslip.workflows.explaining import explain
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Request, Tables, frame_name, parse_request
from coverslip.workflows.signatures import with_rna_groups
from coverslip.workflows.study import encoder_name, study_file, weights_places
from coverslip.workflows.tasks import Task, make_tasks

_PAGES = ("study.toml", "methods.txt", "report.html", SHEET, ATLAS)
OWNED = (*tables.FILES, "excluded.csv", *_PAGES, "models", "figures", "heatmaps")
UNFINISHED = ".coverslip-fits"


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    out: Path
    report: Path
    summary: str
    """The result, in one line for each target and cohort."""
    warnings: list[str]
    """Why a result may not mean what it seems to, such as a confounding site."""
    metrics: pd.DataFrame
    predictions: pd.DataFrame
    patients: pd.DataFrame
    comparisons: pd.DataFrame
    ranking: pd.DataFrame


def run(source: Paths = None, table: Tables = None, **options: Any) -> Any:
    """Carry out a study. `source` may be a `study.toml`; the keywords are those of `Study`.

    It returns a `RunResult`, or for the presets of cells and robustness, that of their last step.
    """
    path, stored = study_in(source) or (Path(), {})
    if "perturbation" in stored:
        from coverslip.workflows.robustness import robustness

        return robustness(source, table, **options)
    if "detect" in stored:
        from coverslip.workflows.cells_study import run_cells_study

        given = {"table": table, **options}
        return run_cells_study(stored | {k: v for k, v in given.items() if v is not None}, path)
    return run_study(source, table, options)


@journalled()
def run_study(source: Paths, table: Tables, options: dict[str, Any]) -> RunResult:
    request, ledger = parse_request(Study, source, table, options), Ledger()
    study = request.settings
    if not (study.target or study.survival_columns):
        raise CoverslipError(
            "Give TABLE, and --target: its column to predict. For survival, give --time and "
            "--event."
        )
    crew = Crew(study)
    copies = [frame_name(place) for place in request.frames]
    out = OutputFolder(study.out, "run", [*OWNED, *copies], request.table_files)
    inputs = gather(
        request,
        ledger,
        wants_images=bool(study.encoder),
        needs_patients=True,
        encoders=study.encoder,
        extend=partial(with_rna_groups, study=study, ledger=ledger, write=True),
    )
    cohort = inputs.cohort
    assert cohort
    maker = Mapmaker(inputs.source, out, inputs.outlines(study, ledger))

    with out.listing_exclusions(ledger), crew:
        # Splitting comes first and again after each loss, so a hopeless study costs nothing.
        tasks = make_tasks(cohort, study, ledger)
        asked_models(study, tasks)
        recipes = choose_recipes(inputs.source, study, ledger)
        usable = inputs.survey(_files(tasks), recipes, study, ledger)
        cohort = drop_duplicates(cohort.keep(set(usable.contents)), usable.contents, ledger)
        taught = hardened_on(recipes, usable)
        cohort = with_hardened(cohort, usable, taught)
        tasks = _remake_tasks(cohort, study, ledger)
        for target, _ in tasks:
            ledger.say(describe(target))
        feature_sets = obtain_features(usable, _files(tasks), recipes, study, crew, ledger)
        cohort = cohort.keep(set.intersection(*(features.samples for features in feature_sets)))
        tasks = _remake_tasks(cohort, study, ledger)
        _announce(tasks, study, ledger)
        findings = compare(tasks, feature_sets, cohort, study, crew, ledger, out.path / UNFINISHED)

    _write_study(request, cohort, findings, recipes, out)
    for found in findings:
        found.costs = tile_costs(feature_sets, recipes)
        explain(found, feature_sets, maker, study.seed)
    maker.atlas.write(out)
    if study.annotations and not any(len(d.agreement) for f in findings for d in f.maps.values()):
        ledger.rule(
            "No map is held to the outlines: that needs slides, or Coverslip's tile features."
        )
    masks = mask_cards(feature_sets[0].preview_files, usable.rejected)
    write_contact_sheet(masks, out)
    facts = [features.recipe for features in feature_sets]
    methods = methods_paragraph(study, findings, facts, versions())
    out.write("methods.txt", methods + "\n")
    title = study.title or "Predicting " + ", ".join(dict.fromkeys(f.target.name for f in findings))
    write_run_page(
        findings,
        facts,
        recipes,
        ledger,
        out,
        study.figure_format,
        masks,
        title,
        methods,
        bool(study.expression),
    )
    written = tables.write_tables(findings, out)
    models = _save_models(findings, usable, taught, _patch_geometry(usable, study), out)
    out.finish({"rules": ledger.rules, "models": models, "weights": weights_places(study, recipes)})
    shutil.rmtree(out.path / UNFINISHED, ignore_errors=True)
    return RunResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        summary="\n".join(found.headline() for found in findings),
        warnings=[warning for found in findings for warning in found.warnings()],
        **{
            name: written[name]
            for name in ("metrics", "predictions", "patients", "comparisons", "ranking")
        },
    )


def _write_study(
    request: Request[Study],
    cohort: Cohort,
    findings: list[Findings],
    recipes: list[Recipe],
    out: OutputFolder,
) -> None:
    paths, targets = list(request.settings.table), [found.target for found in findings]
    for place, frame in request.frames.items():
        paths[place] = out.write(frame_name(place), table_from_frame(frame, "").cells)
    models = [v.final.card.model for found in findings for v in found.validations]
    resolved: dict[str, Any] = {"table": paths, "model": list(dict.fromkeys(models))}
    resolved["id"] = cohort.id_column
    if len({target.level for target in targets}) == 1:
        resolved["level"] = targets[0].level
    if len(paths) == 1:  # joined tables may each call the patient something else
        resolved["patient"] = cohort.patient_column
    if recipes:
        resolved["encoder"] = [encoder_name(recipe) for recipe in recipes]
    tilings = {recipe.tiling for recipe in recipes}
    if len(tilings) == 1 and (tiling := tilings.pop()):
        resolved |= tiling._asdict()
    if len(targets) == 1:
        resolved["positive"] = targets[0].positive
    resolved["cluster"] = None  # its address will not outlive the job
    out.write("study.toml", study_file(request.settings, resolved))


def _remake_tasks(cohort: Cohort, study: Study, ledger: Ledger) -> list[Task]:
    """After files were lost. The rules were stated the first time."""
    again = Ledger(silent=True)
    try:
        return make_tasks(cohort, study, again)
    finally:
        ledger.take_exclusions(again)


def _files(tasks: list[Task]) -> set[str]:
    return set().union(*(target.files for target, _ in tasks))


def _announce(tasks: list[Task], study: Study, ledger: Ledger) -> None:
    for reason in sorted({e.reason for e in ledger.exclusions if e.stage == "cohort"}):
        ledger.rule(f"A cohort is left out. {reason}")
    for reason in sorted({e.reason for e in ledger.exclusions if e.stage == "hardening"}):
        ledger.rule(f"Some patients are left out, as {reason}.")
    for target, splits in tasks:
        ledger.rule(describe(target))
        pooled = target.level == "patient"
        ledger.rule("A patient's files are pooled." if pooled else "Each file is predicted.")
        again = f", {study.repeats} times" if study.repeats > 1 else ""
        test = f" {splits.test.sum():,} samples are kept for the test." if splits.test.any() else ""
        ledger.rule(f"{len(splits.numbers)} folds by patient, {splits.origin}{again}.{test}")


def _patch_geometry(usable: Survey, study: Study) -> dict[str, float]:
    """What `predict` needs to cut slides into patches like these."""
    if usable.source.kind != "patches":
        return {}
    made = (read_manifest(usable.source.path) or {}).get("summary", {})
    side = min(usable.patch_sides) if len(usable.patch_sides) == 1 else None
    known = {"tile_px": side, "mpp": study.mpp or made.get("mpp")}
    return {name: value for name, value in known.items() if value}


def _save_models(
    findings: list[Findings],
    usable: Survey,
    taught: set[str],
    patch: dict[str, float],
    out: OutputFolder,
) -> list[str]:
    """Return their folders, each task's from best to worst."""
    folders, stored = [], {features.name: features.contents for features in usable.features}

    def marks(units: pd.DataFrame, encoder: str) -> list[str]:
        contents = stored.get(encoder, usable.contents)
        known = (contents[file] for files in units["files"] for file in files)
        return sorted(map(mark, {*units["patient"], *known}))

    for found in findings:
        units, seen = found.target.units, {}
        learned = units[units["sample"].isin(found.best.rows["cv"]["sample"])]
        for validation in found.ranked:
            final, encoder = validation.final, validation.final.card.encoder
            if encoder not in seen:
                seen[encoder] = sorted(taught.union(marks(learned, encoder)))
            drawn = found.maps.get(validation.name)
            tensors = final.tensors | (drawn.scale if drawn else {})
            Predictor(replace(final.card, seen=seen[encoder], patch=patch), tensors).save(out)
            folders.append(final.card.folder)
            # Other tools' features cannot be made again from changed pixels.
            folds = [
                one for one in validation.applied if one.has_weights and one.round.split == "cv"
            ]
            if folds and "network" in final.card.recipe:
                save_folds([(one, marks(units[one.round.held], encoder)) for one in folds], out)
    return folders
