"""The report of a run: one page that needs no other file."""

from typing import Any

import numpy as np
import pandas as pd

from coverslip.encoders.catalogue import CATALOGUE
from coverslip.explain.heatmaps import AttentionScale
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe
from coverslip.ledger import Ledger
from coverslip.report.figures import confusion_figure, mean_roc, roc_figure
from coverslip.report.findings import Findings, pair_name
from coverslip.report.masks import MaskCard
from coverslip.report.pages import render
from coverslip.report.pictures import data_uri
from coverslip.store.folder import OutputFolder, file_name

_MASKS_SHOWN, _EXCLUSIONS_SHOWN = 24, 200
_METRICS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "brier": "Brier score",
}


def _charts(findings: Findings, out: OutputFolder) -> dict[str, str]:
    target = findings.target
    rows = {
        pair_name(v): v.predictions[v.predictions["split"] == findings.split]
        for v in findings.validations
    }
    best = rows[pair_name(findings.best)]
    if target.positive:
        curves = {name: mean_roc(own, target.positive) for name, own in rows.items()}
    else:
        curves = {name: mean_roc(best, name) for name in target.classes}
    charts = {"roc": roc_figure(curves), "confusion": confusion_figure(best, target.classes)}
    for name, png in charts.items():
        out.write(f"figures/{file_name(target.name)}-{name}.png", png)
    return {name: data_uri(png, "png") for name, png in charts.items()}


def _attention(findings: Findings) -> dict[str, Any] | None:
    shown = [v for v in findings.validations if findings.examples.get(pair_name(v))]
    if not shown:
        return None
    validation = max(shown, key=lambda v: v.scores["cv"].auroc)
    scale = AttentionScale.of(validation.attention.values())
    return {
        "name": pair_name(validation),
        "examples": findings.examples[pair_name(validation)],
        "top": scale.top,
        "colours": [bytes(rgb).hex() for rgb in scale.colours(np.geomspace(1, scale.top, 9))],
    }


def _section(findings: Findings, out: OutputFolder) -> dict[str, Any]:
    metrics = [
        {
            "name": pair_name(validation),
            "split": split,
            "best": validation is findings.best,
            "cells": scores.table.set_index("metric").loc[list(_METRICS)].to_dict("records"),
        }
        for validation in findings.validations
        for split, scores in validation.scores.items()
    ]
    held_out = findings.best.predictions.query("split == 'cv'").groupby("fold")["label"].nunique()
    return {
        "findings": findings,
        "target": findings.target,
        "best": pair_name(findings.best),
        "metrics": metrics,
        "folds": len(held_out),
        "partial_folds": list(held_out.index[held_out < len(findings.target.classes)]),
        "charts": _charts(findings, out),
        "attention": _attention(findings),
    }


def write_run_page(
    title: str | None,
    all_findings: list[Findings],
    feature_sets: list[FeatureSet],
    recipes: list[Recipe],
    masks: list[MaskCard],
    ledger: Ledger,
    versions: dict[str, str],
    out: OutputFolder,
) -> None:
    excluded = ledger.excluded()
    page = render(
        "run.html",
        title=title or "Predicting " + ", ".join(f.target.name for f in all_findings),
        sections=[_section(findings, out) for findings in all_findings],
        metric_names=_METRICS.values(),
        stages=excluded.groupby("stage")["sample"].nunique().to_dict(),
        excluded=excluded.groupby("stage").head(_EXCLUSIONS_SHOWN).sort_values(["stage", "sample"]),
        excluded_count=len(excluded),
        masks=masks[:_MASKS_SHOWN],
        rules=ledger.rules,
        recipes=[features.recipe for features in feature_sets],
        encoders=CATALOGUE | {recipe.name: recipe.record for recipe in recipes},
        models={v.final.card.model for f in all_findings for v in f.validations},
        versions=versions,
        defined=pd.notna,
    )
    out.write("report.html", page)
