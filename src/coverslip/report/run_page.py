"""The report of a run or an external validation: one page that needs no other file."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from coverslip.encoders.catalogue import CATALOGUE
from coverslip.explain.outlines import ALL_SLIDES
from coverslip.features.recipe import Recipe
from coverslip.ledger import Ledger
from coverslip.report import figures, tables
from coverslip.report.findings import METRIC_NAMES, Findings
from coverslip.report.gallery import COLOURS, Gallery
from coverslip.report.masks import MaskCard
from coverslip.report.pages import render
from coverslip.report.ranking import draw_embedding, ranking_section
from coverslip.report.side_by_side import side_by_side
from coverslip.report.survival_figures import draw_risk, draw_survival
from coverslip.stats.truth import CHANCE, MAIN_METRIC
from coverslip.store.folder import OutputFolder, file_name

_MASKS_SHOWN, _EXCLUSIONS_SHOWN = 24, 200


def _draw(found: Findings, gallery: Gallery) -> None:
    target, best, split = found.target, found.best, found.split
    rows = best.rows[split].query("repeat == 0")
    if target.kind == "survival":
        shown = (
            tables.patient_risks(best, split),
            tables.risk_summary(best, split),
            target.time_unit,
        )
        for name, draw in (("kaplan-meier", draw_survival), ("risk", draw_risk)):
            with gallery.figure(name) as figure:
                draw(figure, *shown)
    elif target.kind == "number":
        with gallery.figure("scatter") as figure:
            figures.draw_scatter(figure, rows, target.name)
    else:
        curves = {name: (best.rows[split], name) for name in target.classes}
        if target.positive:
            curves = {
                v.name: (v.rows[split], target.positive) for v in found.ranked[: len(COLOURS)]
            }
        with gallery.figure("roc") as figure:
            figures.draw_roc(figure, {name: figures.mean_roc(*own) for name, own in curves.items()})
        with gallery.figure("confusion") as figure:
            figures.draw_confusion(figure.subplots(), rows, target.classes)
    with gallery.figure("calibration") as figure:
        figures.draw_calibration(figure, tables.calibration_table(target, best, split))
    if found.embedding is not None:
        with gallery.figure("embedding", 10, 4.6) as figure:
            draw_embedding(figure, found.embedding, target.classes)
    if len(groups := found.subgroups.dropna()):
        with gallery.figure("subgroups", 5, 0.9 + 0.24 * len(groups)) as figure:
            figures.draw_forest(figure, groups, METRIC_NAMES[found.within_metric])


def _boxes(same_target: list[Findings], gallery: Gallery) -> dict[str, str] | None:
    """Across whichever of encoder, model and cohort varies, once there is enough to compare."""
    found = same_target[0]
    rows = [
        (v.final.card.encoder, v.final.card.model, own.target.cohort, value)
        for own in same_target
        for v in own.validations
        for value in (v.scores["cv"].by_fold if "cv" in v.scores else ())
    ]
    folds = pd.DataFrame(rows, columns=["encoder", "model", "cohort", "value"]).dropna()
    sizes = folds.drop(columns="value").nunique().loc[lambda number: number > 1]
    if sizes.sum() <= 2 and list(sizes.index) in ([], ["model"]):
        return None
    with gallery.figure("folds", 8, 0.6 + 0.32 * (sizes + 1.5).sum()) as figure:
        chance = CHANCE[MAIN_METRIC[found.target.kind]]
        figures.draw_boxes(figure, folds[[*sizes.index, "value"]], found.metric, chance)
    return {"name": found.target.name, "picture": gallery.pictures["folds"]}


def _maps(found: Findings) -> dict[str, Any] | None:
    if not found.examples or not found.explained:
        return None
    drawn = found.maps[found.explained]
    totals = {
        name: own.agreement[own.agreement["sample"] == ALL_SLIDES]
        for name, own in found.maps.items()
        if len(own.agreement)
    }
    rows = drawn.agreement.query("layer == 'evidence'").dropna(subset="auroc") if totals else None
    by_slide = {} if rows is None else {row.sample: row for row in rows.itertuples()}
    return {"layers": drawn.maps.layers, "totals": totals, "by_slide": by_slide}


def _characteristics(found: Findings) -> pd.DataFrame | None:
    long = tables.characteristics_table(found.target)
    if long.empty:
        return None
    keys = ["characteristic", "level"]
    rows = long.groupby(keys, sort=False)["p"].first()
    wide = long.pivot_table("summary", keys, "group", "first").loc[
        rows.index, long["group"].unique()
    ]
    return wide.set_index(rows, append=True)


def _raters(found: Findings) -> list[dict[str, Any]]:
    """A row for each two raters."""
    pairs = found.raters.agreement.groupby(["first", "second"], sort=False) if found.raters else ()
    return [{"names": names, "cells": rows.to_dict("records")} for names, rows in pairs]


def _section(found: Findings, gallery: Gallery) -> dict[str, Any]:
    _draw(found, gallery)
    scores = found.best.scores[found.split]
    names = [name for name in METRIC_NAMES if name in set(scores.table["metric"])]
    if len(found.target.classes) > 2:
        names.remove("sensitivity")  # its mean is the balanced accuracy
    rows = [
        {
            "name": pair["model"] + f" on {pair['encoder']}" * (pair["encoder"] != "none"),
            "design": found.design(split).removeprefix("the "),
            "variant": pair["model"].endswith(("+none", "+class-balanced")),
            "best": by_split is found.best.scores,
            "cells": own.table.set_index("metric").loc[names].to_dict("records"),
        }
        for pair, by_split in tables.scored_models(found)
        for split, own in by_split.items()
    ]
    rivals = found.comparisons[found.split].loc[lambda all_: all_["first"] == found.best.name]
    return {
        "found": found,
        "target": found.target,
        "metric_names": [METRIC_NAMES[name][0].upper() + METRIC_NAMES[name][1:] for name in names],
        "metrics": rows,
        "follow": scores.held_out.follow,
        "undefined_folds": int(np.isnan(scores.by_fold).sum()),
        "rivals": rivals if len(found.validations) > 1 else None,
        "ranking": ranking_section(found, gallery),
        "classes": tables.class_table(found.target, found.best, found.split),
        "raters": _raters(found),
        "charts": gallery.pictures,
        "characteristics": _characteristics(found),
        "maps": _maps(found),
    }


def write_run_page(
    findings: list[Findings],
    facts: list[dict[str, Any]],
    recipes: list[Recipe],
    ledger: Ledger,
    out: OutputFolder,
    formats: Iterable[str],
    masks: list[MaskCard],
    title: str,
    methods: str = "",
    with_rna: bool = False,
) -> None:
    excluded, by_target = ledger.excluded(), {f.target.name: [] for f in findings}  # type: ignore[var-annotated]
    for found in findings:
        by_target[found.target.name].append(found)
    boxes = [_boxes(own, Gallery(out, file_name(name), formats)) for name, own in by_target.items()]

    def prefix(found: Findings) -> str:
        names = [found.target.name, *[found.target.cohort] * bool(found.target.by)]
        return "-".join(map(file_name, names))

    page = render(
        "run.html",
        sections=[_section(found, Gallery(out, prefix(found), formats)) for found in findings],
        targets=side_by_side(findings, out, formats),
        with_rna=with_rna,
        boxes=list(filter(None, boxes)),
        kinds={found.target.kind for found in findings},
        stages=excluded.groupby("stage")["sample"].nunique().to_dict(),
        excluded=excluded.groupby("stage").head(_EXCLUSIONS_SHOWN).sort_values(["stage", "sample"]),
        excluded_count=len(excluded),
        masks=masks[:_MASKS_SHOWN],
        rules=ledger.rules,
        recipes=facts,
        encoders=CATALOGUE | {recipe.name: recipe.record for recipe in recipes},
        metric_names=METRIC_NAMES,
        title=title,
        methods=methods,
    )
    out.write("report.html", page)
