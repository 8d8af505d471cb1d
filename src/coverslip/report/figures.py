"""The charts of classes, numbers, calibration and comparisons."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coverslip.report.gallery import COLOURS, GUIDE, line_styles, short


def mean_roc(rows: pd.DataFrame, positive: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the folds' ROC curves, whose area is the mean of their AUROCs."""
    from sklearn.metrics import roc_curve

    grid, curves = np.linspace(0, 1, 501), []
    for _, fold in rows.groupby(["repeat", "fold"], dropna=False):
        truth = fold["label"] == positive
        if truth.nunique() == 2:
            curves.append(np.interp(grid, *roc_curve(truth, fold[f"prob_{positive}"])[:2]))
    if not curves:
        return np.array([]), np.array([])
    return np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)]


def _draw_lines(axes: Axes, lines: dict[str, Any], place: str, **style: Any) -> None:
    drawn = [
        axes.plot(*xy, **own, **style)[0]
        for xy, own in zip(lines.values(), line_styles(), strict=False)
    ]
    axes.legend(drawn, list(map(short, lines)), loc=place)  # type: ignore[call-overload]


def draw_roc(figure: Figure, curves: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], **GUIDE)
    _draw_lines(axes, curves, "lower right", linewidth=1.8, alpha=0.85)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def draw_confusion(axes: Axes, rows: pd.DataFrame, classes: list[str]) -> None:
    counts = pd.crosstab(rows["label"], rows["predicted"])
    counts = counts.reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names, many = list(map(short, classes)), len(classes) > 3
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), number in np.ndenumerate(counts if len(classes) <= 15 else []):
        share = shares[row, column]
        text = f"{number:,}" if many else f"{number:,}\n{share:.0%}"
        colour = "white" if share > 0.55 else "#222222"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=12 - 3 * many)
    slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    slant = slant if many and max(map(len, names)) > 3 else {}
    axes.set_xticks(range(len(classes)), names, **slant)  # type: ignore[arg-type]
    axes.set_yticks(range(len(classes)), names)
    axes.set(xlabel="Predicted", ylabel="Label in the table")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _diagonal(axes: Axes, values: np.ndarray) -> None:
    axes.plot(*[[np.nanmin(values), np.nanmax(values)]] * 2, **GUIDE)


def draw_scatter(figure: Figure, rows: pd.DataFrame, name: str) -> None:
    axes = figure.subplots()
    _diagonal(axes, rows[["predicted", "label"]].to_numpy(float))
    axes.scatter(
        rows["predicted"],
        rows["label"],
        12,
        COLOURS[0],
        alpha=0.6,
        linewidths=0,
        rasterized=len(rows) > 5000,
    )
    axes.set(xlabel=f"Predicted {short(name)}", ylabel="Value in the table")


def draw_calibration(figure: Figure, table: pd.DataFrame) -> None:
    axes = figure.subplots()
    _diagonal(axes, table[["predicted", "observed"]].to_numpy(float))
    lines = {
        str(name): (own["predicted"], own["observed"])
        for name, own in table.groupby("of", sort=False)
    }
    _draw_lines(axes, lines, "upper left", marker="o", markersize=4)
    axes.set(xlabel="Predicted", ylabel="Observed")


def draw_boxes(figure: Figure, folds: pd.DataFrame, metric: str, chance: float) -> None:
    """`folds` has a `value` for each fold, and the columns to compare across: a panel each."""
    columns = folds.columns.drop("value")
    heights = [folds[column].nunique() + 1 for column in columns]
    panels = figure.subplots(len(columns), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, column in zip(panels, columns, strict=True):
        groups = dict(list(folds.dropna().groupby(column)["value"]))
        names = sorted(groups, key=lambda name: groups[name].mean())
        values = [groups[name].to_numpy() for name in names]
        look = {"widths": 0.6, "showfliers": False, "medianprops": {"color": COLOURS[1]}}
        axes.boxplot(values, orientation="horizontal", tick_labels=list(map(short, names)), **look)
        for place, own in enumerate(values, 1):
            spread = np.linspace(-0.18, 0.18, len(own))
            axes.scatter(own, place + spread, 12, COLOURS[0], alpha=0.6, linewidths=0)
        axes.axvline(chance, **GUIDE)
        axes.set_title(f"By {column}", loc="left", size=10)
    panels[-1].set(xlabel=f"{metric} of each fold")


def draw_forest(figure: Figure, subgroups: pd.DataFrame, metric: str) -> None:
    axes, places = figure.subplots(), -np.arange(len(subgroups))
    axes.hlines(places, subgroups["ci_low"], subgroups["ci_high"], color=COLOURS[0])
    axes.plot(subgroups["value"], places, "s", color=COLOURS[0], markersize=5)
    axes.axvline(0.5, **GUIDE)
    names = [f"{short(f'{r.column}: {r.group}')} ({r.patients:,})" for r in subgroups.itertuples()]
    axes.set_yticks(places, names)
    axes.set(xlabel=f"{metric} within the group", ylim=(places[-1] - 0.7, 0.7))
