"""Encoders against models: the grids, and the charts that compare encoders."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from coverslip.report.figures import draw_confusion
from coverslip.report.findings import METRIC_NAMES, Findings
from coverslip.report.gallery import COLOURS, Gallery, class_colours, short

_CONFUSIONS, _PATIENTS_COLOURED = 6, 20
_AXES = {"width": "Numbers in an embedding", "gflop": "GFLOP for one image"}


def _draw_against(axes: Axes, rows: pd.DataFrame, column: str) -> None:
    """Numbered by rank, as many encoders share a width."""
    rows = rows.dropna(subset=column)
    x = rows[column] * 1.035 ** rows.groupby(column).cumcount()
    axes.vlines(x, rows["ci_low"], rows["ci_high"], color="#b8c7d3", linewidth=1)
    axes.scatter(x, rows["value"], 150, COLOURS[0], linewidths=0, zorder=3)
    for rank, left, value in zip(rows.index + 1, x, rows["value"], strict=True):
        axes.text(left, value, str(rank), ha="center", va="center_baseline", color="white", size=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    low, high = np.log2([x.min() / 1.1, x.max() * 1.1])
    axes.set(xlabel=_AXES[column], xlim=(2 ** np.floor(low), 2 ** np.ceil(high)))


def _draw_encoders(found: Findings, leaders: pd.DataFrame, gallery: Gallery) -> None:
    metric = "balanced_accuracy" if found.target.classes else leaders["metric"].iloc[0]
    own = found.ranking[found.ranking["metric"] == metric]
    rows = leaders[["encoder", "model"]].merge(own)
    columns = [column for column in _AXES if rows[column].count() > 1]
    with gallery.figure("encoders", 10, max(3.6, 0.6 + 0.19 * len(rows))) as figure:
        panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for axes, column in zip(panels, columns, strict=True):
            _draw_against(axes, rows, column)
        panels[0].set(ylabel=METRIC_NAMES[metric])
        key = (f"{n}  {short(r.encoder)}, {r.model}" for n, r in enumerate(rows.itertuples(), 1))
        panels[-1].text(1.04, 1, "\n".join(key), transform=panels[-1].transAxes, va="top", size=9)
    if not found.target.classes:
        return
    by_pair = {(v.final.card.encoder, v.final.card.model): v for v in found.validations}
    shown = [by_pair[row.encoder, row.model] for row in rows.head(_CONFUSIONS).itertuples()]
    lines, across = -(-len(shown) // 3), min(len(shown), 3)
    with gallery.figure("confusions", 3.4 * across, 3.3 * lines) as figure:
        for place, validation in enumerate(shown, 1):
            axes, calls = figure.add_subplot(lines, across, place), validation.rows[found.split]
            draw_confusion(axes, calls[calls["repeat"] == 0], found.target.classes)
            axes.set_title(short(validation.name), size=10)


def draw_embedding(figure: Figure, points: pd.DataFrame, classes: list[str]) -> None:
    panels = by_class, by_patient = figure.subplots(1, 2)
    look: dict[str, Any] = {"s": 11, "linewidths": 0, "alpha": 0.85}
    by_patient.scatter("x", "y", data=points, color="#dddddd", **look)
    patients = list(points["patient"].value_counts().index[:_PATIENTS_COLOURED])
    for axes, column, names in zip(panels, ("label", "patient"), (classes, patients), strict=True):
        for name, rgb in class_colours(names).items():
            own = points[points[column] == name]
            axes.scatter(own["x"], own["y"], color=np.divide(rgb, 255), **look)
    by_class.legend(by_class.collections, list(map(short, classes)), markerscale=2)
    for axes, title in ((by_class, "By label"), (by_patient, "By patient")):
        axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
        axes.set_title(title, loc="left", size=10)


def ranking_section(found: Findings, gallery: Gallery) -> dict[str, Any] | None:
    """Encoders are in the order of their best model."""
    table = found.ranking
    if table.empty or table["encoder"].nunique() < 2:
        return None
    leaders = table.drop_duplicates("encoder").reset_index(drop=True)
    _draw_encoders(found, leaders, gallery)
    return {
        "encoders": leaders.to_dict("records"),
        "models": list(
            dict.fromkeys([*(v.final.card.model for v in found.validations), *table["model"]])
        ),
        "grids": {
            metric: {(row.encoder, row.model): row for row in rows.itertuples()}
            for metric, rows in table.groupby("metric", sort=False)
        },
    }
