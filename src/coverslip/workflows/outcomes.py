"""`coverslip outcomes`: Cox models, survival curves and associations for any table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverslip.cohort.rows import cohort_of_rows
from coverslip.cohort.survival import read_survival
from coverslip.cohort.traits import as_groups
from coverslip.errors import CoverslipError, some
from coverslip.ledger import Ledger, Result
from coverslip.outcome.models import association_table, cox_table, subgroup_table
from coverslip.outcome.terms import read_column, read_covariates
from coverslip.report.outcome_page import findings, write_outcome_page
from coverslip.settings.outcomes import OutcomeSettings
from coverslip.stats.hazards import Sample
from coverslip.store.folder import OutputFolder
from coverslip.workflows.requests import Tables, parse_request, read_tables

_OWNED = ("cox.csv", "subgroups.csv", "associations.csv", "excluded.csv", "report.html", "figures")
_MOST_GROUPS = 30


@dataclass(frozen=True, kw_only=True)
class OutcomeResult(Result):
    out: Path
    report: Path
    summary: str
    warnings: list[str]
    cox: pd.DataFrame
    subgroups: pd.DataFrame
    associations: pd.DataFrame


def outcomes(table: Tables = None, **options: Any) -> OutcomeResult:
    """Relate columns to survival. The keywords are those of `OutcomeSettings`."""
    request, ledger = parse_request(OutcomeSettings, None, table, options), Ledger()
    settings, rows = request.settings, read_tables(request, ledger)
    assert rows
    out = OutputFolder(settings.out, "outcomes", _OWNED, request.table_files)
    cohort = cohort_of_rows(rows, settings.patient, settings.where, settings.collapse, ledger)
    strata, subgroups, features = (
        list(dict.fromkeys(rows.find(name, f"--{flag}") for name in getattr(settings, flag)))
        for flag in ("strata", "subgroup", "feature")
    )
    known, unit = read_survival(cohort, settings, ledger)
    ledger.say(ledger.rules[-1])
    stratum = pd.DataFrame(
        {c: read_column(cohort, c, known.index, False) for c in strata}, known.index
    )
    for patient in stratum.index[stratum.isna().any(axis=1)]:
        ledger.exclude(patient, "strata", "its stratum is missing")
    known, stratum = known[stratum.notna().all(axis=1)], stratum.dropna()
    if not known["event"].any():
        raise CoverslipError(f"{rows.name}: no patient has an event. Check --event or --censored.")
    numbers = stratum.groupby(strata).ngroup().to_numpy() if strata else np.zeros(len(known), int)
    sample = Sample(
        known["time"].to_numpy(float), known["event"].to_numpy(), numbers, settings.ties == "efron"
    )
    covariates = read_covariates(cohort, known.index, settings)
    names = [own.name for own in covariates]
    values = {
        c: read_column(cohort, c, known.index)
        for c in dict.fromkeys((*names, *subgroups, *features))
    }
    groups = {name: as_groups(values[name]) for name in subgroups}
    for name in (name for name in groups if groups[name].nunique() > _MOST_GROUPS):
        raise CoverslipError(
            f"{rows.name}: --subgroup {name} has over {_MOST_GROUPS} groups. Join some."
        )
    for own in covariates:
        for patient in known.index[own.groups.isna()]:
            ledger.exclude(
                patient, "covariate", f"left out of the models with {own.name!r}, which it lacks"
            )
    within = f", stratified by {some(strata)}" * bool(strata)
    ledger.rule(
        f"Cox models with {settings.ties.title()}'s ties{within}, each on its complete cases."
    )
    tables = {
        "cox": cox_table(covariates, sample),
        "subgroups": subgroup_table(covariates, sample, groups),
        "associations": association_table(values, names, features or list(values)),
    }
    for name, own_table in (tables | {"excluded": ledger.excluded()}).items():
        if len(own_table) or name == "excluded":
            out.write(f"{name}.csv", own_table)
    title = settings.title or f"{some(names, 3)} against {settings.time}"
    write_outcome_page(title, tables, covariates, known, unit, ledger, out, settings.figure_format)
    out.finish({"rules": ledger.rules})
    lines, warnings = findings(tables["cox"])
    return OutcomeResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        summary="\n".join(lines),
        warnings=warnings,
        **tables,
    )
