"""Validating every pair of encoder and model on every task, and checking the best."""

import logging
from pathlib import Path

from coverslip.cohort.link import Cohort
from coverslip.cohort.targets import Target
from coverslip.errors import CoverslipError, count, some
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.claims import check_clinical, check_site, subgroup_results
from coverslip.learn.registry import LINEAR, MODELS, linear_model_for, model_name
from coverslip.learn.validation import validate
from coverslip.learn.workshop import open_workshop
from coverslip.ledger import Ledger
from coverslip.report.findings import METRIC_NAMES, Findings
from coverslip.runtime.device import choose_device
from coverslip.settings import Study
from coverslip.threads import available_cores
from coverslip.workflows.tasks import Task, trait_columns

log = logging.getLogger("coverslip")


def asked_models(study: Study, tasks: list[Task]) -> list[str]:
    """Each must serve some task, and each task needs one."""
    names = list(dict.fromkeys(map(model_name, study.model)))
    for target, _ in tasks if names else ():
        if not any(target.kind in MODELS[name].kinds for name in names):
            raise CoverslipError(
                f"--model {some(names)} cannot predict {target.title}. "
                f"Its linear model is {linear_model_for(target.kind)}."
            )
    for name in names:
        if not any(target.kind in MODELS[name].kinds for target, _ in tasks):
            raise CoverslipError(f"--model {name} is for {MODELS[name].kinds[0]}. Leave it out.")
    return names


def _models_for(
    target: Target, features: FeatureSet, asked: list[str], ledger: Ledger
) -> list[str]:
    linear, of_slides = linear_model_for(target.kind), "tiles" in features.recipe.get("network", {})
    if not asked:
        pooled = any(len(files) > 1 for files in target.units["files"])
        bags = pooled or any(features.mean(sample)[1] > 1 for sample in target.files)
        return ["abmil", linear] if bags and not of_slides else [linear]
    if of_slides and linear in asked and not LINEAR.keys() >= set(asked):
        ledger.rule(f"{features.name} has pooled the tiles already, so it takes {linear} alone.")
        return [linear]
    return [name for name in asked if target.kind in MODELS[name].kinds]


def _check(found: Findings, cohort: Cohort, study: Study) -> None:
    target, seed = found.target, study.seed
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
    ledger: Ledger,
    unfinished: Path,
) -> list[Findings]:
    """`unfinished` keeps each fit until the run ends."""
    findings, asked = [Findings(target) for target, _ in tasks], asked_models(study, tasks)
    workers = study.workers or available_cores()
    with open_workshop(choose_device(study.device), workers, unfinished) as workshop:
        for features in feature_sets:
            for (target, splits), found in zip(tasks, findings, strict=True):
                for model in _models_for(target, features, asked, ledger):
                    validation = validate(target, splits, features, model, study, workshop)
                    found.validations.append(validation)
                    scores = validation.scores["cv"]
                    log.info(
                        f"{found.name}: {validation.name} has a cross-validated "
                        f"{METRIC_NAMES[scores.held_out.main]} of {scores.main.value:.3f} "
                        f"({validation.seconds:.1f} s)."
                    )
            features.release()
        for found in findings:
            _check(found, cohort, study)
        if workshop.resumed:
            log.info("Took %s from the interrupted run.", count(workshop.resumed, "fit"))
    return findings
