"""`coverslip signatures`: gene-set scores and groups, as a table that `run` takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.join import with_column
from coverslip.cohort.table import Table, is_missing, loosely
from coverslip.cohort.targets import plainly_positive
from coverslip.cohort.traits import whole_number
from coverslip.errors import CoverslipError, count
from coverslip.expression.analysis import Analysis, analyse
from coverslip.ledger import Ledger, Result
from coverslip.report.signature_page import write_signature_page
from coverslip.settings.analyses import GroupingSettings, SignatureSettings
from coverslip.settings.study import Study
from coverslip.store.folder import OutputFolder
from coverslip.workflows.requests import Paths, Tables, parse_request, read_tables

FOLDER, GROUP = "signatures", "group"
_OWNED = ("scores.csv", "coverage.csv", "concordance.csv", "tests.csv", "excluded.csv")


@dataclass(frozen=True, kw_only=True)
class SignatureResult(Result):
    out: Path
    report: Path
    summary: str
    scores: pd.DataFrame
    coverage: pd.DataFrame
    concordance: pd.DataFrame
    """Empty, like `tests`, without a label."""
    tests: pd.DataFrame


def _folder(settings: SignatureSettings) -> OutputFolder:
    inputs = [*settings.matrix, *settings.table]
    return OutputFolder(settings.out, "signatures", [*_OWNED, "report.html", "figures"], inputs)


def _write(found: Analysis, settings: SignatureSettings, ledger: Ledger, out: OutputFolder) -> None:
    tables = found.table, found.coverage, found.concordance, found.tests, ledger.excluded()
    for name, table in zip(_OWNED, tables, strict=True):
        if len(table.columns):
            out.write(name, table)
    formats = list(map(str, settings.figure_format))
    write_signature_page(found, settings.method, settings.seed, ledger, out, formats)
    out.finish({"rules": ledger.rules})


def signatures(matrix: Paths = None, table: Tables = None, **options: Any) -> SignatureResult:
    """Score gene sets, and group the patients. The keywords are `SignatureSettings`."""
    request = parse_request(SignatureSettings, None, table, {"matrix": matrix, **options})
    settings, ledger = request.settings, Ledger()
    out = _folder(settings)
    found = analyse(settings, read_tables(request, ledger), ledger)
    _write(found, settings, ledger, out)
    groups = found.samples[found.samples["used"]].groupby("cohort")["group"]
    lines = [
        f"{name}: {count(int((own == 'high').sum()), 'patient')} high, "
        f"{(own == 'low').sum():,} low."
        for name, own in groups
    ] + [
        f"{row.cohort}: concordance {row.concordance:.0%}, kappa {row.kappa:.2f}."
        for row in found.concordance.itertuples()
    ]
    return SignatureResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        summary="\n".join(lines),
        scores=found.table,
        coverage=found.coverage,
        concordance=found.concordance,
        tests=found.tests,
    )


def with_rna_groups(table: Table, study: Study, ledger: Ledger, *, write: bool) -> Table:
    """For a study with --expression. Another target of two classes is the label."""
    if not study.expression:
        return table
    if GROUP in map(loosely, table.cells.columns):
        raise CoverslipError(f"{table.name}: rename its column {GROUP!r}, which --expression adds.")
    shared = {*GroupingSettings.model_fields, "table", "patient", "by", "seed", "workers"}
    values = study.model_dump(include={*shared, "figure_format"})
    for name in (name for name in study.target if loosely(name) != GROUP):
        cells = table.cells[table.find(name, "--target")]
        classes = sorted(set(cells[~is_missing(cells)].map(whole_number).str.casefold()))
        if len(classes) == 2 and (positive := plainly_positive(classes, study.positive)):
            values |= {"label": name, "positive": positive}
            break
    place = study.out / FOLDER if write else Path()
    settings = SignatureSettings.parse(values | {"matrix": study.expression, "out": place})
    out, own = _folder(settings) if write else None, Ledger()
    found = analyse(settings, table, own)
    if out:
        _write(found, settings, own, out)
    for rule in own.rules:
        ledger.rule(rule, quietly=True)
    groups = found.table.query("used == 'yes'")[["patient", GROUP]].dropna()
    if groups.empty:
        raise CoverslipError(f"{table.name}: no column is plainly the patient. Give --patient.")
    return with_column(table, GROUP, groups.set_index("patient")[GROUP], study.patient)
