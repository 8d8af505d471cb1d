"""The report's charts, as PNG."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_LINES = ("-", "--", ":", "-.")
_STYLE = {
    "text.parse_math": False,  # a user's label is text, even with dollar signs
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
}


@contextmanager
def _chart(png: io.BytesIO) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5, 4.5), layout="constrained")
        yield figure.subplots()
        figure.savefig(png, format="png", dpi=160)


def _short(name: str) -> str:
    return name if len(name) <= 34 else shorten(name, 34, placeholder="…")


def mean_roc(rows: pd.DataFrame, positive: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the folds' ROC curves, whose area is the mean of their AUROCs."""
    from sklearn.metrics import roc_curve

    grid, curves = np.linspace(0, 1, 501), []
    for _, fold in rows.groupby("fold", dropna=False):
        truth = fold["label"] == positive
        if truth.nunique() == 2:
            curves.append(np.interp(grid, *roc_curve(truth, fold[f"prob_{positive}"])[:2]))
    if not curves:
        return np.array([]), np.array([])
    return np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)]


def roc_figure(curves: dict[str, tuple[np.ndarray, np.ndarray]]) -> bytes:
    with _chart(png := io.BytesIO()) as axes:
        axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=1, linestyle=":")
        lines = []
        for number, curve in enumerate(curves.values()):
            turn, colour = divmod(number, len(_COLOURS))
            style = _LINES[turn % len(_LINES)]
            lines += axes.plot(*curve, style, color=_COLOURS[colour], linewidth=1.8, alpha=0.85)
        axes.legend(lines, list(map(_short, curves)), loc="lower right", frameon=False, fontsize=9)
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return png.getvalue()


def confusion_figure(rows: pd.DataFrame, classes: list[str]) -> bytes:
    counts = pd.crosstab(rows["label"], rows["predicted"])
    counts = counts.reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names, many = list(map(_short, classes)), len(classes) > 3
    with _chart(png := io.BytesIO()) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), number in np.ndenumerate(counts if len(classes) <= 15 else []):
            share = shares[row, column]
            text = f"{number:,}" if many else f"{number:,}\n{share:.0%}"
            colour = "white" if share > 0.55 else "#222222"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=12 - 3 * many)
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if many else {}
        axes.set_xticks(range(len(classes)), names, **slant)  # type: ignore[arg-type]
        axes.set_yticks(range(len(classes)), names)
        axes.set(xlabel="Predicted", ylabel="Label in the table")
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    return png.getvalue()
