"""The tidy tables beside the report."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.learn.patients import patient_table, percentiles
from coverslip.learn.validation import Validation
from coverslip.report.findings import Findings
from coverslip.stats.calibration import calibration
from coverslip.stats.characteristics import characteristics
from coverslip.stats.intervals import Scores
from coverslip.stats.risk_groups import compare_groups
from coverslip.store.folder import OutputFolder

Parts = Iterator[pd.DataFrame]


def _under(target: Target, table: pd.DataFrame, **names: str) -> pd.DataFrame:
    names = {"target": target.name, "cohort": target.cohort} | names
    return table.assign(**names)[[*names, *table.columns]]


def _pair(validation: Validation) -> dict[str, str]:
    return {"encoder": validation.final.card.encoder, "model": validation.final.card.model}


def scored_models(found: Findings) -> Iterator[tuple[dict[str, str], dict[str, Scores]]]:
    """Each pair, then the baselines."""
    yield from ((_pair(validation), validation.scores) for validation in found.validations)
    if found.site:
        yield {"encoder": "none", "model": "site-only"}, found.site.alone
    if found.clinical:
        yield {"encoder": "none", "model": "clinical-only"}, found.clinical.alone
        for validation in found.validations:
            names = _pair(validation) | {"model": f"{validation.final.card.model}+clinical"}
            yield names, found.clinical.with_slide[validation.name]


def _metrics(found: Findings) -> Parts:
    for names, by_split in scored_models(found):
        for split, scores in by_split.items():
            yield _under(found.target, scores.table, **names, split=split)
    for split, estimate in found.site.within.items() if found.site else ():
        row = {"metric": f"within_site_{found.within_metric}"} | estimate._asdict()
        yield _under(found.target, pd.DataFrame([row]), **_pair(found.best), split=split)


def _comparisons(found: Findings) -> Parts:
    for split, table in found.comparisons.items():
        yield _under(
            found.target, table, split=split, metric=found.best.scores[split].held_out.main
        )


def _subgroups(found: Findings) -> Parts:
    names = _pair(found.best) | {"split": found.split, "metric": found.within_metric}
    yield _under(found.target, found.subgroups, **names)


def _tuning(found: Findings) -> Parts:
    for validation in filter(lambda v: v.trials, found.validations):
        trials = pd.DataFrame(validation.trials).astype({"fold": "Int64"})
        yield _under(found.target, trials, **_pair(validation))


def calibration_table(target: Target, validation: Validation, split: str) -> pd.DataFrame:
    held_out = validation.scores[split].held_out
    if not target.classes:
        predicted = validation.chances_of_event(split) if held_out.follow else held_out.scores
        what = f"event by {held_out.follow.auc_time:g}" if held_out.follow else target.name
        return calibration(held_out, predicted).assign(of=what)
    return pd.concat(
        calibration(held_out, held_out.scores[:, c], c).assign(of=target.classes[c])
        for c in held_out.scored
    )


def _calibration(found: Findings) -> Parts:
    for validation in found.validations:
        table = calibration_table(found.target, validation, found.split)
        yield _under(found.target, table, **_pair(validation), split=found.split)


def class_table(target: Target, validation: Validation, split: str) -> pd.DataFrame:
    scores, rows = validation.scores[split], []
    held_out = scores.held_out
    for number, (name, recall) in enumerate(zip(target.classes, scores.recalls, strict=True)):
        own, chances = held_out.truth.values == number, held_out.scores[:, number]
        called, curve = (
            np.asarray(held_out.predicted) == number,
            calibration(held_out, chances, number),
        )
        error = np.average((curve["predicted"] - curve["observed"]).abs(), weights=curve["samples"])
        rows.append(
            {"class": name, "patients": len(pd.unique(held_out.patients[own]))}
            | dict(zip(("recall", "ci_low", "ci_high"), recall, strict=True))
            | {"precision": own[called].mean() if called.any() else np.nan, "share": own.mean()}
            | {"mean_probability": chances.mean(), "calibration_error": error}
        )
    return pd.DataFrame(rows)


def _classes(found: Findings) -> Parts:
    for validation in found.validations:
        table = class_table(found.target, validation, found.split)
        yield _under(found.target, table, **_pair(validation), split=found.split)


def _raters(found: Findings, part: str) -> Parts:
    if found.raters:
        table = getattr(found.raters, part)
        yield _under(found.target, table, **_pair(found.best), split=found.split)


def _outlines(found: Findings) -> Parts:
    for drawn in found.maps.values():
        yield _under(
            found.target, drawn.agreement, encoder=drawn.maps.encoder, model=drawn.maps.model
        )


def _embedding(found: Findings) -> Parts:
    if found.embedding is not None:
        yield _under(found.target, found.embedding, encoder=found.best.final.card.encoder)


def patient_risks(validation: Validation, split: str) -> pd.DataFrame:
    """By patient: time, event, percentile, and whether most of their risks were `high`."""
    rows = validation.rows[split]
    first = rows[rows["repeat"] == 0]
    patients = first.assign(high=first["risk_group"] == "high").groupby("patient")
    table = patients[["time", "event"]].first().astype({"time": float, "event": bool})
    return table.assign(high=patients["high"].mean() >= 0.5, percentile=percentiles(rows, "risk"))


def risk_summary(validation: Validation, split: str) -> dict[str, float]:
    patients, widening = (
        patient_risks(validation, split),
        validation.scores[split].held_out.widening,
    )
    groups = compare_groups(*(patients[c].to_numpy() for c in ("time", "event", "high")), widening)  # type: ignore[call-arg]

    def rho(rows: pd.DataFrame) -> float:
        return rows[["percentile", "time"]].corr("spearman").iloc[0, 1]

    return groups | {"spearman": rho(patients), "spearman_events": rho(patients[patients["event"]])}


def _risk_groups(found: Findings) -> Parts:
    for validation in found.validations if found.target.kind == "survival" else ():
        for split in validation.scores:
            row = pd.DataFrame([risk_summary(validation, split)])
            yield _under(found.target, row, **_pair(validation), split=split)


def characteristics_table(target: Target) -> pd.DataFrame:
    """Empty unless the study named columns that describe the patients."""
    traits, patients = target.patient_traits(), target.units.groupby("patient")
    if traits.empty:
        return pd.DataFrame()
    if target.kind == "survival":
        groups = patients["event"].first().map({False: "censored", True: "event"}).sort_values()
    elif target.classes:
        groups = patients["label"].first().where(patients["label"].nunique() == 1, "(several)")
        places = {name: place for place, name in enumerate([*target.classes, "(several)"])}
        groups = groups.sort_values(key=lambda names: names.map(places))
    else:
        groups = pd.Series("", traits.index)
    return characteristics(traits.loc[groups.index], groups)


_PARTS: dict[str, Callable[[Findings], Iterable[pd.DataFrame]]] = {
    "metrics": _metrics,
    "predictions": lambda found: (validation.predictions for validation in found.validations),
    "comparisons": _comparisons,
    "subgroups": _subgroups,
    "tuning": _tuning,
    "calibration": _calibration,
    "classes": _classes,
    "ranking": lambda found: [_under(found.target, found.ranking, split=found.split)],
    "raters": lambda found: _raters(found, "agreement"),
    "rater_errors": lambda found: _raters(found, "errors"),
    "embedding": _embedding,
    "annotations": _outlines,
    "risk_groups": _risk_groups,
    "characteristics": lambda found: [_under(found.target, characteristics_table(found.target))],
}
NAMES = (*_PARTS, "patients")
FILES = tuple(f"{name}.csv" for name in NAMES)


def _patients(findings: list[Findings]) -> pd.DataFrame:
    merged = pd.DataFrame()
    for found in sorted(findings, key=lambda found: found.target.kind != "survival"):
        own = patient_table(found.target, found.validations)
        own = own.assign(**{found.target.by: found.target.cohort}) if found.target.by else own
        columns = list(dict.fromkeys([*merged.columns, *own.columns]))
        merged = own if merged.empty else merged.combine_first(own)[columns]
    merged = merged.drop(columns="patient", errors="ignore").sort_index()
    return merged.rename_axis("patient").reset_index()


def write_tables(
    findings: list[Findings], out: OutputFolder, names: Iterable[str] = NAMES
) -> dict[str, pd.DataFrame]:
    """A table with no rows is not written."""
    tables = {}
    for name in names:
        if name == "patients":
            tables[name] = _patients(findings)
        else:
            parts = [part for found in findings for part in _PARTS[name](found) if len(part)]
            tables[name] = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
        if len(tables[name]):
            out.write(f"{name}.csv", tables[name])
    return tables
