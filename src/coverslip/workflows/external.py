"""Scoring a stored model on new patients whose outcomes a table gives."""

from dataclasses import replace

import numpy as np
import pandas as pd

from coverslip.cohort.link import Cohort
from coverslip.cohort.targets import Target, describe, labelled_target, survival_target
from coverslip.errors import CoverslipError, count, some
from coverslip.learn.model import Output
from coverslip.learn.predictor import Card, Predictor
from coverslip.learn.rounds import Round
from coverslip.learn.validation import Applied, appraise
from coverslip.ledger import Ledger
from coverslip.report.findings import Findings
from coverslip.settings.commands import PredictSettings
from coverslip.settings.study import SurvivalSettings

_TIMES = ("time_unit", "horizon", "auc_time")


def outcome_settings(card: Card, settings: PredictSettings) -> SurvivalSettings:
    """The run's way of reading survival, unless the user names other columns."""
    if card.kind != "survival":
        return SurvivalSettings.parse({})
    stored, given = card.survival, settings.survival_reading
    if len({own["time_unit"] for own in (stored, given) if "time_unit" in own}) > 1:
        raise CoverslipError(f"The run counted time in {stored['time_unit']}. Convert the times.")
    kept = {name: value for name, value in stored.items() if name in _TIMES}
    return SurvivalSettings.parse((kept if settings.survival_columns else stored) | given)


def read_truth(cohort: Cohort, card: Card, settings: PredictSettings, ledger: Ledger) -> Target:
    if card.kind == "survival":
        target = survival_target(cohort, outcome_settings(card, settings), card.level, ledger)
    else:
        column = cohort.table.find(settings.target or card.target, "--target")
        target = labelled_target(
            cohort, column, ledger, level=card.level, regression=not card.classes, merge=card.merge
        )
    if card.classes:
        spelling = {name.casefold(): name for name in card.classes}
        labels = target.units["label"].str.casefold().map(spelling)
        if labels.isna().any():
            raise CoverslipError(
                f"{target.table_name}: {target.name!r} holds "
                f"{some(map(repr, target.units['label'][labels.isna()].unique()))}, and the "
                "model's "
                f"classes are {some(map(repr, card.classes), 20)}. Rename them, or use --where."
            )
        target = replace(target, units=target.units.assign(label=labels))
    task = {"kind": card.kind, "classes": card.classes, "positive": card.positive}
    return replace(target, name=card.target, by=card.by, cohort=card.cohort, **task)  # type: ignore[arg-type]


def score_external(
    target: Target, predictor: Predictor, rows: pd.DataFrame, output: Output, ledger: Ledger
) -> Findings | None:
    """`rows` and `output` are for all that was predicted. Those seen in training do not count."""
    place = pd.Index(rows["sample"]).get_indexer(target.units["sample"])
    seen = rows["seen_in_training"].fillna(False).to_numpy(bool)
    if predictor.card.seen is None:
        ledger.rule(
            "This model does not record its training patients. Make sure that none is here."
        )
    for sample in rows["sample"][seen]:
        ledger.exclude(sample, "scoring", "predicted, but not scored: it was seen in training")
    new = (place >= 0) & ~seen[place]
    target = replace(target, units=target.units[new].reset_index(drop=True))
    truth = target.truth
    if len(set(truth.values)) < 2 or not truth.events.any():
        patients = count(target.units["patient"].nunique(), "new patient")
        ledger.rule(f"{target.title} is not scored: {patients} with an outcome, and none to rank.")
        return None
    ledger.rule(describe(target))
    everyone = np.ones(len(truth), bool)
    applied = Applied(
        Round("test", 0, None, ~everyone, everyone, 0), predictor, Output(output.scores[place[new]])
    )
    return Findings(target, [appraise(target, predictor, [applied], seed=0)])
