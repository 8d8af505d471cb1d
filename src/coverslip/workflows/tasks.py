"""From a study's settings and cohort to its prediction tasks."""

from dataclasses import replace
from itertools import chain

import pandas as pd

from coverslip.cohort.grades import Merging, read_ratings
from coverslip.cohort.link import Cohort
from coverslip.cohort.targets import (
    SURVIVAL,
    Target,
    labelled_target,
    leave_out,
    require_positive,
    require_variety,
    survival_target,
    with_positive,
)
from coverslip.cohort.traits import holds_numbers, one_value, whole_number
from coverslip.cohort.where import rows_unknown, rows_where
from coverslip.errors import CoverslipError, some
from coverslip.learn.splits import Splits, make_splits
from coverslip.ledger import Ledger
from coverslip.settings.study import Study

Task = tuple[Target, Splits]


def trait_columns(cohort: Cohort, names: list[str], flag: str) -> list[str]:
    return list(dict.fromkeys(cohort.table.find(name, flag) for name in names))


def _external(cohort: Cohort, conditions: list[str], level: str) -> pd.Series:
    """By unit. Missing where a condition's column is, as the patient could be on either side."""
    fits, unknown = (
        pd.concat([rows(cohort.table, own, "--external") for own in conditions], axis=1)
        .loc[cohort.links["row"]]
        .set_axis(cohort.links.index)
        for rows in (rows_where, rows_unknown)
    )
    chosen = fits.all(axis=1)[~unknown.any(axis=1)]
    sides = chosen.groupby(cohort.links[level])
    if len(torn := sides.nunique().loc[lambda number: number > 1]):
        raise CoverslipError(
            f"{cohort.table.name}: --external fits only some rows of {some(torn.index)}, which "
            "would be both learned from and tested. Choose whole patients."
        )
    if chosen.all() or not chosen.any():
        raise CoverslipError(
            f"{cohort.table.name}: --external {some(conditions)} fits "
            f"{'every' if chosen.any() else 'no'} usable row. It must choose some, but not all."
        )
    return sides.first()


def _described(target: Target, cohort: Cohort, study: Study, ledger: Ledger) -> Target:
    """With the columns that split it, and those that describe it."""
    table, units, level = cohort.table, target.units.copy(), target.level
    for role, name in (("split", study.split), ("by", study.by)):
        if name:
            column = table.find(name, f"--{role}")
            units[role] = units["sample"].map(one_value(cohort, column, level))
            units = leave_out(units, role, role, f"its {column!r} is missing", ledger)
    if study.external:
        units["external"] = units["sample"].map(_external(cohort, study.external, level))
        units = leave_out(units, "external", "split", "a column of --external is missing", ledger)
    site = study.site and table.find(study.site, "--site")
    covariates = trait_columns(cohort, study.covariate, "--covariate")
    own = study.survival_columns if target.kind == "survival" else [target.name]
    if circular := set(covariates) & set(trait_columns(cohort, own, "--target")):
        raise CoverslipError(
            f"{table.name}: {some(circular)} is predicted, so it is no --covariate."
        )
    columns = [
        *covariates,
        *trait_columns(cohort, study.subgroup, "--subgroup"),
        *filter(None, [site]),
    ]
    traits = {
        name: one_value(cohort, name, level, as_number=name != site and holds_numbers(cohort, name))
        for name in columns
    }
    for name in (name for name, values in traits.items() if values.empty):
        raise CoverslipError(
            f"{table.name}: {name!r} is empty for every usable file. Leave it out."
        )
    if site and study.leave_site_out:
        units["site"] = units["sample"].map(traits[site])
        units = leave_out(units, "site", "split", f"its {site!r} is missing", ledger)
    target = replace(target, units=units, traits=pd.DataFrame(traits), site=site or None)
    return target.keep(pd.Series(True, units.index))


def _rated(target: Target, raters: list[str], cohort: Cohort, study: Study) -> Target:
    """A single rater is compared with the labels."""
    if raters == [target.name]:
        raise CoverslipError(f"--rater {target.name} is the target. Give another --rater too.")
    raters = raters if len(raters) > 1 else [target.name, *raters]
    merging, used = Merging(study.merge), cohort.keep(target.files)
    spelling = {name.casefold(): name for name in target.classes}
    grades = map(whole_number, merging.order(study.order))
    scale = [spelling.get(name.casefold(), name) for name in grades] or target.classes
    ratings = read_ratings(used, raters, target.level, scale, merging)
    return replace(target, ratings=ratings, scale=scale)


def make_targets(cohort: Cohort, study: Study, ledger: Ledger) -> list[Target]:
    """Each for all cohorts together."""
    level = study.level or cohort.rows_name
    columns, raters = (
        trait_columns(cohort, names, flag)
        for names, flag in ((study.target, "--target"), (study.rater, "--rater"))
    )
    if study.merge:
        cells = (cohort.table.cells[column].unique() for column in (*columns, *raters))
        Merging(study.merge).require_known(chain(study.order, *cells), cohort.table.name)
        ledger.rule(f"Classes are merged: {'; '.join(study.merge)}.")
    reading = study.model_dump(include={"regression", "order", "merge"})
    targets = [labelled_target(cohort, name, ledger, level=level, **reading) for name in columns]
    if raters:
        targets = [_rated(targets[0], raters, cohort, study)]
    if study.survival_columns:
        if any(target.name == SURVIVAL for target in targets):
            raise CoverslipError(
                f"{cohort.table.name}: rename the column {SURVIVAL!r}, beside --time."
            )
        targets.append(survival_target(cohort, study, study.level or "patient", ledger))
    targets = [with_positive(_described(t, cohort, study, ledger), study.positive) for t in targets]
    for target in targets:
        require_variety(target)
    if targets and study.positive is not None and not study.by:
        require_positive(targets, study.positive)
    return targets


def _task(target: Target, cohort: Cohort, study: Study, ledger: Ledger) -> Task:
    """Patients that an encoder saw are left out. If they are most, the others are the test set."""
    seen = target.units["patient"].isin(cohort.hardened)
    if 2 * target.units["patient"][seen].nunique() >= target.units["patient"].nunique():
        target = replace(target, units=target.units.assign(hardened=seen))
    elif seen.any():
        for sample in target.keep(seen).files:
            ledger.exclude(sample, "hardening", "the encoder was hardened on them")
        require_variety(target := target.keep(~seen))
    return target, make_splits(target, study)


def tasks_of(target: Target, cohort: Cohort, study: Study, ledger: Ledger) -> list[Task]:
    """One for each cohort of --by. A cohort that is too small is listed, and the rest go on."""
    if not study.by:
        return [_task(target, cohort, study, ledger)]
    tasks, refusals, by = [], [], cohort.table.find(study.by, "--by")
    for name in sorted(set(target.units["by"])):
        part = replace(target.keep(target.units["by"] == name), by=by, cohort=name)
        part = with_positive(part, study.positive or target.positive)
        try:
            require_variety(part)
            tasks.append(_task(part, cohort, study, ledger))
        except CoverslipError as error:
            refusals.append(error)
            for sample in part.files:
                ledger.exclude(sample, "cohort", str(error))
    if not tasks:
        raise refusals[0]
    return tasks


def make_tasks(cohort: Cohort, study: Study, ledger: Ledger) -> list[Task]:
    targets = make_targets(cohort, study, ledger)
    tasks = [task for target in targets for task in tasks_of(target, cohort, study, ledger)]
    if study.positive is not None:
        require_positive([target for target, _ in tasks], study.positive)
    return tasks
