"""The report of `signatures`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverslip.expression.analysis import Analysis
from coverslip.ledger import Ledger
from coverslip.report.gallery import COLOURS, Gallery, short
from coverslip.report.pages import p_text, render
from coverslip.stats.umap import umap
from coverslip.store.folder import OutputFolder, file_name

_SETS_DRAWN, _ROWS_SHOWN = 12, 100
_GROUPS = {"low": COLOURS[0], "high": COLOURS[1]}


def _draw_groups(figure: Figure, scores: pd.DataFrame, groups: pd.Series, seed: int) -> None:
    places, rows = figure.subplots(1, 2, width_ratios=[1, 1.25])
    points = umap(scores.to_numpy(), seed)
    for name, colour in _GROUPS.items():
        own = (groups == name).to_numpy()
        places.scatter(*points[own].T, 18, colour, linewidths=0, label=f"{name} ({own.sum():,})")
    places.legend()
    places.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    order = np.lexsort((scores.mean(axis=1), groups == "high"))
    shown = scores.iloc[order, :_SETS_DRAWN].T
    shown = shown.sub(shown.mean(axis=1), axis=0).div(shown.std(axis=1), axis=0)
    image = rows.imshow(shown, "RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto", interpolation="none")
    rows.axvline(cut := (groups == "low").sum() - 0.5, color="black", linewidth=1)
    rows.set_xticks([cut / 2, (cut + len(groups)) / 2], list(_GROUPS))
    rows.set_yticks(range(len(shown)), list(map(short, shown.index)), size=8)
    figure.colorbar(image, label="SDs from the cohort's mean", shrink=0.7)


def _draw_by_label(
    figure: Figure,
    scores: pd.DataFrame,
    present: pd.Series,
    tests: pd.DataFrame,
    words: Iterable[str],
) -> None:
    axes, places = figure.subplots(), -np.arange(len(tests))
    boxes = []
    for value, colour, shift in ((False, COLOURS[0], 0.19), (True, COLOURS[1], -0.19)):
        own = scores.loc[present == value, tests["gene_set"]].to_numpy()
        look: dict[str, Any] = {
            "boxprops": {"facecolor": colour, "alpha": 0.6},
            "medianprops": {"color": "black"},
        }
        drawn = axes.boxplot(
            own,
            positions=places + shift,
            widths=0.3,
            orientation="horizontal",
            patch_artist=True,
            flierprops={"markersize": 3},
            **look,
        )
        boxes.append(drawn["boxes"][0])
    axes.set_yticks(
        places, [f"{short(r.gene_set)}\n{p_text(r.p)}" for r in tests.itertuples()], size=8
    )
    axes.set(xlabel="Score")
    figure.legend(boxes, list(map(short, words)), loc="outside upper center", ncols=2)


def _draw_concordance(figure: Figure, table: pd.DataFrame, words: tuple[str, str]) -> None:
    axes, left = figure.subplots(), np.zeros(len(table))
    parts = {"present_high": COLOURS[1], "absent_low": COLOURS[0]}
    parts |= {"present_low": "#bbbbbb", "absent_high": "#e0e0e0"}
    for column, colour in parts.items():
        label, group = column.split("_")
        shares, name = table[column] / table["patients"], short(words[label == "present"])
        bars = axes.barh(
            range(len(table)), shares, 0.6, left, color=colour, label=f"{name}, {group}"
        )
        axes.bar_label(bars, [n or "" for n in table[column]], label_type="center")
        left += shares
    axes.set_yticks(range(len(table)), list(map(short, table["cohort"])))
    axes.set(xlabel="Share of the patients with both labels", xlim=(0, 1))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4)


def write_signature_page(
    found: Analysis, method: str, seed: int, ledger: Ledger, out: OutputFolder, formats: list[str]
) -> None:
    cohorts, everyone = [], Gallery(out, "all", formats)
    for name, samples in found.samples[found.samples["used"]].groupby("cohort"):
        gallery, scores = Gallery(out, file_name(name), formats), found.scores.loc[samples.index]
        covered = found.coverage[found.coverage["cohort"] == name]
        with gallery.figure("umap", 10, 4) as figure:
            _draw_groups(
                figure, scores[covered["gene_set"][covered["grouped"]]], samples["group"], seed
            )
        tests = found.tests[found.tests["cohort"] == name] if len(found.tests) else found.tests
        tests = tests.nsmallest(_ROWS_SHOWN, "p") if len(tests) > _SETS_DRAWN else tests
        if found.label_words and len(drawn := tests.head(_SETS_DRAWN)):
            with gallery.figure("scores", 7, 1 + 0.55 * len(drawn)) as figure:
                _draw_by_label(figure, scores, samples["present"], drawn, found.label_words)
        worst = covered.nsmallest(_ROWS_SHOWN, "coverage").sort_index()
        facts = {"name": name, "groups": samples["group"].value_counts(), "sets": len(covered)}
        cohorts.append(facts | {"coverage": worst, "tests": tests, "charts": gallery.pictures})
    if found.label_words and len(found.concordance):
        with everyone.figure("concordance", 8, 1.3 + 0.5 * len(found.concordance)) as figure:
            _draw_concordance(figure, found.concordance, found.label_words)
    page = render(
        "signatures.html",
        title="Gene signatures",
        found=found,
        method=method,
        cohorts=cohorts,
        charts=everyone.pictures,
        rules=ledger.rules,
        excluded=len(ledger.exclusions),
    )
    out.write("report.html", page)
