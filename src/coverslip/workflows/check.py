"""`coverslip check`: what a run would take, leave out and cost. It loads no model."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from coverslip.cohort.duplicates import drop_duplicates
from coverslip.cohort.link import Cohort
from coverslip.cohort.targets import describe
from coverslip.encoders.registry import RECOMMENDED
from coverslip.encoders.weights import require_access
from coverslip.errors import CoverslipError, count, some
from coverslip.features.cost import TileCounts, count_tiles, embedding_cost
from coverslip.features.hardened_on import hardened_on, with_hardened
from coverslip.features.recipe import Recipe, choose_recipes
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger, Result
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.settings.study import CheckSettings
from coverslip.store.folder import OutputFolder
from coverslip.threads import available_cores
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request
from coverslip.workflows.signatures import with_rna_groups
from coverslip.workflows.tasks import make_targets, tasks_of


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    files: pd.DataFrame
    """One row a usable file: its patient, format, size, scale and tiles."""
    classes: pd.DataFrame
    """target, label, patients, samples"""
    survival: pd.DataFrame | None
    """time and event, by patient"""
    findings: list[str]
    problems: list[str]
    """Why `run` would refuse. Empty if it would not."""


def check(source: Paths = None, table: Tables = None, **options: Any) -> CheckResult:
    """Look at the inputs. `source` may be a `study.toml`; the keywords are `CheckSettings`."""
    request, ledger = parse_request(CheckSettings, source, table, options, ["out"]), Ledger()
    settings = request.settings
    owned = ["files.csv", "excluded.csv", SHEET]
    out = settings.out and OutputFolder(settings.out, "check", owned, request.table_files)
    inputs = gather(
        request,
        ledger,
        wants_images=bool(settings.encoder) or None,
        needs_patients=True,
        encoders=settings.encoder,
        extend=partial(with_rna_groups, study=settings, ledger=ledger, write=False),
    )
    if inputs.source.kind != "features" and not settings.encoder:
        settings = settings.model_copy(update={"encoder": [RECOMMENDED[0]]})
    inputs.outlines(settings, ledger)
    recipes = choose_recipes(inputs.source, settings, ledger, fetch=False)
    usable = inputs.survey(inputs.samples, recipes, settings, ledger)
    cohort = inputs.cohort and inputs.cohort.keep(set(usable.contents))
    cohort = cohort and drop_duplicates(cohort, usable.contents, ledger)
    cohort = cohort and with_hardened(cohort, usable, hardened_on(recipes, usable))
    samples = sorted(set(cohort.links["sample"]) if cohort else usable.contents)
    if not samples:
        raise ledger.nothing_left()
    workers = settings.workers or available_cores()
    counts = count_tiles(usable, samples, recipes, settings.every_slide, workers, ledger)
    cohort = cohort and cohort.keep(set(counts.by_sample))

    said = len(ledger.rules)
    if not cohort:
        _note_copies(usable, ledger)
    classes, survival, problems = _labels(cohort, settings, ledger)
    try:
        require_access([recipe.record for recipe in recipes if request.settings.encoder])
    except CoverslipError as error:
        problems.append(str(error))
    if not counts.by_sample:
        problems = [str(ledger.nothing_left())]
    _note_cost(counts, recipes, ledger)
    files = _files(usable, counts, cohort)
    if out:
        with out.listing_exclusions(ledger):
            out.write("files.csv", files)
        write_contact_sheet(mask_cards({}, counts.previews), out)
        out.finish({"rules": ledger.rules})
    return CheckResult(
        excluded=ledger.excluded(),
        files=files,
        classes=classes,
        survival=survival,
        findings=ledger.rules[said:],
        problems=problems,
    )


def _labels(
    cohort: Cohort | None, settings: CheckSettings, ledger: Ledger
) -> tuple[pd.DataFrame, pd.DataFrame | None, list[str]]:
    rows, targets, survival, problems = [], [], None, []
    try:
        for target in make_targets(cohort, settings, ledger) if cohort else ():
            if target.kind == "survival":
                survival = target.units.groupby("patient")[["time", "event"]].first()
            elif target.classes:
                rows += [(target.name, *row) for row in target.counts().itertuples()]
            targets.append(target)
            ledger.rule(describe(target), quietly=True)
        for target in targets:
            assert cohort
            tasks_of(target, cohort, settings, ledger)
    except CoverslipError as error:
        problems.append(str(error))
    return (
        pd.DataFrame(rows, columns=["target", "label", "patients", "samples"]),
        survival,
        problems,
    )


def _note_copies(usable: Survey, ledger: Ledger) -> None:
    by_content = defaultdict(list)
    for sample, content in usable.contents.items():
        by_content[content].append(sample)
    if copies := [" = ".join(names) for names in by_content.values() if len(names) > 1]:
        ledger.rule(f"Files with the same content: {some(copies, 10)}.", quietly=True)


def _note_cost(counts: TileCounts, recipes: list[Recipe], ledger: Ledger) -> None:
    tiles, files = sum(own[0] for own in counts.by_sample.values()), len(counts.by_sample)
    estimate = f", estimated from {len(counts.counted)}" if len(counts.counted) < files else ""
    ledger.rule(f"{count(tiles, 'tile')} in {count(files, 'file')}{estimate}.", quietly=True)
    if recipes:
        seconds, size = embedding_cost(counts, recipes)
        ledger.rule(
            f"Embedding all with {some(recipe.name for recipe in recipes)} takes about "
            f"{timedelta(seconds=round(seconds))} on this machine's CPU, and {size / 1e6:,.0f} MB.",
            quietly=True,
        )


def _files(usable: Survey, counts: TileCounts, cohort: Cohort | None) -> pd.DataFrame:
    patients = cohort.links.groupby("sample")["patient"].first() if cohort else None
    rows = []
    for sample, tiles in sorted(counts.by_sample.items()):
        row = {"sample": sample} | ({} if patients is None else {"patient": patients[sample]})
        if facts := usable.slides.get(sample):
            row |= {name: getattr(facts, name) for name in ("format", "width", "height", "levels")}
            row |= {"mpp": facts.scale.mpp, "mpp_from": facts.scale.origin}
        rows.append(row | {"tiles": tiles[0], "estimated": sample not in counts.counted})
    return pd.DataFrame(rows, columns=list(rows[0]) if rows else ["sample", "tiles", "estimated"])
