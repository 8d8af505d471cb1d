"""`coverslip robustness`: how far encoders and decisions move under changes and scanners."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.link import Cohort
from coverslip.cohort.targets import make_units
from coverslip.cohort.traits import one_value
from coverslip.errors import CoverslipError, count, some
from coverslip.features.hardened_on import hardened_on, seen_patients
from coverslip.features.recipe import Recipe, choose_recipes
from coverslip.features.survey import Survey
from coverslip.learn.fold_models import load_folds
from coverslip.learn.predictor import Predictor
from coverslip.ledger import Ledger, Result
from coverslip.report.robustness_page import findings, write_robustness_page
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import choose_device
from coverslip.settings.commands import PredictSettings
from coverslip.settings.variation import RobustnessSettings
from coverslip.store.folder import OutputFolder
from coverslip.store.journal import journalled
from coverslip.store.keys import mark
from coverslip.variation import measures
from coverslip.variation.decisions import decisions
from coverslip.variation.sampling import choose_samples
from coverslip.variation.sweep import Swept
from coverslip.workflows.external import read_truth
from coverslip.workflows.requests import Paths, Tables, parse_request
from coverslip.workflows.stored_run import own_samples, predictors_by_encoder, recipe_for
from coverslip.workflows.sweeping import gather_images, require_tile_encoders, sweep_all

_TABLES = ("robustness", "ranking", "decisions", "unstable", "scanners", "index")


@dataclass(frozen=True, kw_only=True)
class RobustnessResult(Result):
    out: Path
    report: Path
    summary: str
    robustness: pd.DataFrame
    ranking: pd.DataFrame
    decisions: pd.DataFrame
    unstable: pd.DataFrame
    scanners: pd.DataFrame
    index: pd.DataFrame


def _units(
    predictor: Predictor, run: Path, patients: pd.Series, usable: Survey, ledger: Ledger
) -> pd.DataFrame:
    """Each with the final model, or if that saw it, the model of the fold that held it out."""
    card, folds = predictor.card, load_folds(run, predictor)
    links = patients.rename("patient").rename_axis("sample").reset_index()
    units, seen, models = make_units(links, card.level, ledger), set(card.seen or ()), {}
    for row in units.itertuples():
        marks = [mark(name) for name in (*(usable.contents[f] for f in row.files), row.patient)]
        known = [own for own in marks if own in seen]
        if known and known[0] not in folds:
            ledger.exclude(row.sample, "decision", "the run saw it, and kept no model that did not")
        else:
            models[row.sample] = folds[known[0]] if known else predictor
    if not models:
        raise CoverslipError(
            f"{run}: was trained on all of these. Give new samples, or repeat the run."
        )
    units = units.loc[list(models)].assign(model=list(models.values()))
    return units.assign(fold=pd.factorize(units["model"].map(id))[0])


def _decisions(
    predictors: list[Predictor],
    sweeps: list[Swept],
    cohort: Cohort | None,
    patients: pd.Series,
    usable: Survey,
    reading: PredictSettings,
    seed: int,
    ledger: Ledger,
) -> list[pd.DataFrame]:
    found = []
    for predictor in predictors:
        card, target = predictor.card, None
        swept = [own for own in sweeps if own.recipe.name == card.encoder][-1]  # as it was trained
        if not (own := set(swept.samples) & own_samples(set(swept.samples), cohort, card, reading)):
            continue
        units = _units(predictor, reading.run, patients[sorted(own)], usable, ledger)
        with suppress(CoverslipError):  # a table need not hold the outcome
            if cohort:
                target = read_truth(cohort.keep(own), card, reading, Ledger(silent=True))
        found.append(decisions(swept, units, target, choose_device(reading.device), seed))
    if sweeps[0].recipe.tiling:
        ledger.rule("Slides are predicted from their sampled tiles, clean and changed alike.")
    ledger.rule("The run's own patients are predicted by the model of the fold that held them out.")
    return [pd.concat(own, ignore_index=True) for own in zip(*found, strict=True)]


def _new_to(recipes: list[Recipe], patients: pd.Series, source: Path, ledger: Ledger) -> pd.Series:
    """An encoder is steadiest on the tiles that it was hardened on."""
    seen = patients.isin(seen_patients(patients, {}, hardened_on(recipes)))
    if seen.all():
        raise CoverslipError(f"{source}: the encoder was hardened on all of these. Give others.")
    for sample in patients.index[seen]:
        ledger.exclude(sample, "hardening", "the encoder was hardened on its patient")
    if seen.any():
        ledger.rule(f"Left out {count(patients[seen].nunique(), 'patient')} that hardening saw.")
    return patients[~seen]


def _described(
    cohort: Cohort | None, patients: pd.Series, settings: RobustnessSettings, ledger: Ledger
) -> pd.DataFrame:
    """By sample: patient, and whichever of pair, site and biology were named."""
    about = patients.to_frame("patient")
    for role in ("pair", "site", "biology"):
        if cohort and (name := getattr(settings, role)):
            about[role] = one_value(cohort, cohort.table.find(name, f"--{role}"), "sample")
            for sample in about.index[about[role].isna()]:
                ledger.exclude(sample, role, f"its {name!r} is missing")
    about = about.dropna()
    if settings.site and about["site"].nunique() < 2:
        raise CoverslipError(f"--site {settings.site}: needs two sites or more.")
    if settings.pair and len(twice := about.index[about.duplicated(["pair", "site"], keep=False)]):
        raise CoverslipError(
            f"{some(twice)} share their --pair and their --site. Keep one scan of each."
        )
    return about


def _real(
    sweeps: list[Swept], about: pd.DataFrame, settings: RobustnessSettings
) -> list[pd.DataFrame]:
    scanners, indices = [], []
    for swept in sweeps:
        vectors = measures.sample_means(swept)
        own = about.loc[vectors.index]
        if settings.pair:
            pairs = measures.between_sites(vectors, own)
            scanners.append(pd.DataFrame(swept.names, pairs.index).join(pairs))
        if settings.biology:
            index = measures.robustness_index(
                vectors, own.assign(own=own["patient"]), settings.neighbours
            )
        else:  # the specimen is the biology
            specimens = own.assign(biology=own["pair"], own=own.index)
            index = measures.robustness_index(vectors, specimens, own["site"].nunique() - 1)
        indices.append(swept.names | index)
    return [
        pd.concat(scanners, ignore_index=True) if scanners else pd.DataFrame(),
        pd.DataFrame(indices),
    ]


@journalled()
def robustness(source: Paths = None, table: Tables = None, **options: Any) -> RobustnessResult:
    """Measure sensitivity. `source` may be a `study.toml`. Keywords: `RobustnessSettings`."""
    request, ledger = parse_request(RobustnessSettings, source, table, options), Ledger()
    settings, predictors = request.settings, []
    crew = Crew(settings)
    owned = [*(f"{name}.csv" for name in _TABLES), "excluded.csv", "report.html", "figures"]
    out = OutputFolder(settings.out, "robustness", owned, request.table_files)
    inputs, patients = gather_images(request, ledger)
    recipes: list[Recipe]
    if settings.run:
        shared = settings.model_dump(include={"run", "source", "out", "weights", "device"})
        reading = PredictSettings.parse(shared)
        predictors = predictors_by_encoder(reading, settings.encoder)
        cards = {own.card.encoder: own.card for own in predictors}.values()
        recipes = [recipe_for(card, inputs.source, reading, maps=False) for card in cards]
        ledger.rule(f"Tiles and stain are as in the run, for {some(own.name for own in recipes)}.")
    else:
        recipes = choose_recipes(inputs.source, settings, ledger)
    require_tile_encoders(recipes)
    new = _new_to(recipes, patients, inputs.source.path, ledger)
    about = _described(inputs.cohort, new, settings, ledger)
    of_slides = inputs.source.kind == "slides"
    groups, most = (
        about["pair" if settings.pair else "patient"],
        settings.samples or (32 if of_slides else 256),
    )
    pooled = any(own.card.level == "patient" for own in predictors)
    chosen = choose_samples(groups, most, settings.seed, whole=bool(settings.pair) or pooled)
    ledger.rule(f"Sampled {len(chosen):,} of {count(len(about), 'file')}.")

    with out.listing_exclusions(ledger), crew:
        usable, tiles = (
            inputs.survey(chosen, recipes, settings, ledger),
            settings.tiles or (64 if settings.run else 8),
        )
        severities = sorted(set(settings.severity) - {0})
        sweeps, strips = sweep_all(
            usable, recipes, settings.changes, severities, tiles, settings, crew, ledger
        )
        tables = dict.fromkeys(_TABLES, pd.DataFrame())
        if settings.changes and severities:
            tables["robustness"] = pd.concat(
                [measures.curves(own, patients) for own in sweeps], ignore_index=True
            )
            tables["ranking"] = measures.ranking(tables["robustness"])
        if predictors:
            facts = inputs.cohort, patients, usable, reading, settings.seed, ledger
            tables["decisions"], tables["unstable"] = _decisions(predictors, sweeps, *facts)
        if settings.site:
            tables["scanners"], tables["index"] = _real(sweeps, about, settings)
    for name, own_table in tables.items():
        if len(own_table):
            out.write(f"{name}.csv", own_table)
    lines = findings(tables)
    write_robustness_page("Robustness", lines, tables, strips, ledger, out, settings.figure_format)
    out.finish({"rules": ledger.rules})
    report = out.path / "report.html"
    return RobustnessResult(
        excluded=ledger.excluded(), out=out.path, report=report, summary="\n".join(lines), **tables
    )
