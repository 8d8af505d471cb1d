"""Validating every pair of encoder and model on every task, and checking the best."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from coverslip.cohort.link import Cohort
from coverslip.cohort.targets import Target
from coverslip.errors import CoverslipError, count, some
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.claims import check_clinical, check_site, subgroup_results
from coverslip.learn.raters import check_raters
from coverslip.learn.registry import (
    PROBES,
    linear_model_for,
    model_name,
    model_of,
    name_parts,
    serves,
)
from coverslip.learn.validation import Validation, validate
from coverslip.learn.workshop import Workshop, open_workshop
from coverslip.ledger import Ledger
from coverslip.report.findings import METRIC_NAMES, Findings
from coverslip.runtime.crew import Crew
from coverslip.settings.study import Study
from coverslip.stats.truth import MAIN_METRIC
from coverslip.workflows.tasks import Task, trait_columns

log = logging.getLogger("coverslip")


def asked_models(study: Study, tasks: list[Task]) -> list[str]:
    """Each must serve some task, and each task needs one."""
    names = list(dict.fromkeys(map(model_name, study.model)))
    for name in names:
        if not any(serves(name, target.kind) for target, _ in tasks):
            kind = next(kind for kind in MAIN_METRIC if serves(name, kind))
            fix = "Give --order" if kind == "grades" else "Leave it out"
            linear = linear_model_for(tasks[0][0].kind)
            raise CoverslipError(
                f"--model {name} cannot predict {tasks[0][0].title}: it is for {kind}. {fix}; "
                f"the linear model here is {linear}."
            )
    for target, _ in tasks if names else ():
        if not any(serves(name, target.kind) for name in names):
            raise CoverslipError(
                f"--model {some(names)} cannot predict {target.title}. "
                f"Its linear model is {linear_model_for(target.kind)}."
            )
    return names


def _models_for(
    target: Target, features: FeatureSet, asked: list[str], ledger: Ledger
) -> list[str]:
    linear, of_slides = linear_model_for(target.kind), "tiles" in features.recipe.get("network", {})
    if not asked:
        pooled = any(len(files) > 1 for files in target.units["files"])
        if not of_slides and (pooled or any(features.mean(s)[1] > 1 for s in target.files)):
            return ["abmil", linear]
        return list(PROBES) if target.classes else [linear]
    names = [name for name in asked if serves(name, target.kind)]
    probes = [name for name in names if model_of(name).takes_means]
    if of_slides and probes and probes != names:
        ledger.rule(
            f"{features.name} has pooled the tiles already, so it takes {some(probes)} alone."
        )
        return probes
    return names


def _with_remedies(names: list[str], remedies: list[str], ledger: Ledger) -> list[str]:
    """A name that states its variant keeps it."""
    found = []
    for name in names:
        if name_parts(name)[0] != name:
            found.append(name)
            continue
        known = [remedy for remedy in remedies if remedy in model_of(name).variants]
        if lacking := [remedy for remedy in remedies if remedy not in known]:
            ledger.rule(f"{name} takes no {some(lacking)}, which only the networks can.")
        found += [model_name(f"{name}+{remedy}") for remedy in known] or [name]
    return list(dict.fromkeys(found))


def _validate_all(
    task: Task, features: FeatureSet, names: list[str], study: Study, workshop: Workshop
) -> Iterator[Validation]:
    """Quick models go together, so that no core waits."""
    for quick, own in groupby(names, lambda name: model_of(name).takes_means):
        for group in [list(own)] if quick else [[name] for name in own]:
            started = time.perf_counter()
            validations = validate(*task, features, group, study, workshop)
            scores = [validation.scores["cv"] for validation in validations]
            values = (f"{name} {s.main.value:.3f}" for name, s in zip(group, scores, strict=True))
            log.info(
                f"{task[0].title} on {features.name}, cross-validated "
                f"{METRIC_NAMES[scores[0].held_out.main]}: {', '.join(values)} "
                f"({time.perf_counter() - started:.1f} s)."
            )
            yield from validations


def _check(found: Findings, cohort: Cohort, study: Study) -> None:
    target, seed = found.target, study.seed
    if target.scale:
        found.raters = check_raters(target, found.best, found.split, seed)
    if target.site:
        found.site = check_site(target, found.best, seed)
    if covariates := trait_columns(cohort, study.covariate, "--covariate"):
        found.clinical = check_clinical(target, covariates, found.validations, seed)
    columns = [*trait_columns(cohort, study.subgroup, "--subgroup"), *filter(None, [target.site])]
    found.subgroups = subgroup_results(
        target, list(dict.fromkeys(columns)), found.best, found.split, seed
    )


def compare(
    tasks: list[Task],
    feature_sets: list[FeatureSet],
    cohort: Cohort,
    study: Study,
    crew: Crew,
    ledger: Ledger,
    unfinished: Path,
) -> list[Findings]:
    """`unfinished` keeps each fit until the run ends."""
    findings, asked = [Findings(target) for target, _ in tasks], asked_models(study, tasks)
    ledger.stage("training")
    with open_workshop(crew.seat, unfinished, crew) as workshop:
        for features in feature_sets:
            for task, found in zip(tasks, findings, strict=True):
                names = _models_for(found.target, features, asked, ledger)
                if found.target.classes:
                    names = _with_remedies(names, list(study.imbalance), ledger)
                own = list(_validate_all(task, features, names, study, workshop))
                # Only the folds of an encoder's best model are saved.
                best = Findings(found.target, own).best
                found.validations += [
                    v if v is best else replace(v, applied=[one.lean() for one in v.applied])
                    for v in own
                ]
            features.release()
        for found in findings:
            _check(found, cohort, study)
        if workshop.resumed:
            log.info("Took %s from the interrupted run.", count(workshop.resumed, "fit"))
    return findings
