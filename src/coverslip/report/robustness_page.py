"""The report of `robustness` and of `harden`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverslip.ledger import Ledger
from coverslip.report.findings import METRIC_NAMES
from coverslip.report.gallery import Gallery, line_styles, short
from coverslip.report.pages import render
from coverslip.store.folder import OutputFolder, file_name

_MEASURES = {"relative_drift": "Relative drift", "retrieval_top1": "Retrieval", "cosine": "Cosine"}
_UNSTABLE_SHOWN = 20


def _named(table: pd.DataFrame) -> pd.Series:
    return table["encoder"] + (" with " + table["stain"].str.title()).where(
        table["stain"] != "none", ""
    )


def _draw_curves(figure: Figure, table: pd.DataFrame, columns: list[str], title: str) -> None:
    """`columns` are the value and its limits. A panel for each change, a line for each `name`."""
    changes = list(table["perturbation"].unique())
    across = min(len(changes), 4)
    panels = figure.subplots(-(-len(changes) // across), across, sharey=True, squeeze=False)
    for axes in panels.flat[len(changes) :]:
        axes.remove()
    for axes, change in zip(panels.flat, changes, strict=False):
        lines = table[table["perturbation"] == change].groupby("name", sort=False)
        for (_, own), style in zip(lines, line_styles(), strict=False):
            axes.plot(own["severity"], own[columns[0]], marker="o", markersize=3, **style)
            limits = (own[name] for name in columns[1:])
            axes.fill_between(
                own["severity"], *limits, color=style["color"], alpha=0.15, linewidth=0
            )
        axes.set_title(change, size=10, loc="left")
    figure.supxlabel("Severity", size=10)
    figure.supylabel(title, size=10)
    names = list(map(short, table["name"].unique()))
    figure.legend(panels[0, 0].lines, names, loc="outside upper center", ncols=4)


def _chart(
    gallery: Gallery, name: str, table: pd.DataFrame, columns: list[str], title: str
) -> None:
    changes = table["perturbation"].nunique()
    with gallery.figure(name, max(2.5 * min(changes, 4), 6), 1 + 2.1 * -(-changes // 4)) as figure:
        _draw_curves(figure, table, columns, title)


def _from_clean(rows: pd.DataFrame) -> pd.DataFrame:
    """Each change's curve starts at the clean row."""
    clean, changed = rows[rows["severity"] == 0], rows[rows["severity"] > 0]
    starts = [clean.assign(perturbation=name) for name in changed["perturbation"].unique()]
    return pd.concat([*starts, changed]).assign(
        name=lambda own: own["model"] + " on " + own["encoder"]
    )


def _on_decisions(rows: pd.DataFrame) -> str:
    worst, clean = (
        rows.loc[
            rows[
                "flipped" if "flipped" in rows and rows["flipped"].notna().any() else "mean_change"
            ].idxmax()
        ],
        rows.iloc[0],
    )
    text = (
        f"{worst['model']} on {worst['encoder']} is least steady for {worst['target']} under "
        f"{worst['perturbation']} at {worst['severity']:g}: "
    )
    if pd.isna(worst.get("flipped")):
        text += f"its predictions move by {worst['mean_change']:.3g} on average"
    else:
        text += (
            f"{worst['flipped']:.0%} of its calls flip, in {worst['patients_flipped']:,.0f} of "
            f"{worst['patients']:,} patients"
        )
    if pd.notna(worst.get("value")):
        metric = METRIC_NAMES[worst["metric"]]
        text += f", and its {metric} goes from {clean['value']:.2f} to {worst['value']:.2f}"
    return text + "."


def findings(tables: dict[str, pd.DataFrame]) -> list[str]:
    lines, ranking = [], tables["ranking"]
    if len(ranking):
        best, curves = ranking.iloc[0], tables["robustness"]
        own = curves[(curves["encoder"] == best["encoder"]) & (curves["stain"] == best["stain"])]
        worst = own.groupby("perturbation")["relative_drift"].mean().idxmax()
        lead = f"is the steadiest of {len(ranking)}: it finds" if len(ranking) > 1 else "finds"
        lines.append(
            f"{_named(ranking)[0]} {lead} a changed tile's original "
            f"{best['retrieval_top1']:.0%} of "
            f"the time, with a mean relative drift of {best['relative_drift']:.2f}. It moves most "
            f"under {worst}."
        )
        for name, rows in ranking.groupby("encoder", sort=False):
            if len(rows) == 2:
                plain, normalised = (
                    rows[(rows["stain"] == "none") == side].iloc[0] for side in (True, False)
                )
                lines.append(
                    f"{normalised['stain'].title()}'s normalisation takes the mean relative "
                    "drift of "
                    f"{name} from {plain['relative_drift']:.2f} to "
                    f"{normalised['relative_drift']:.2f}."
                )
    if len(rows := tables.get("decisions", pd.DataFrame())):
        each = rows.groupby(["target", "cohort", "encoder"], sort=False)
        lines += [_on_decisions(own) for _, own in each if len(own) > 1]
    if len(index := tables.get("index", pd.DataFrame())):
        best = (
            index.assign(name=_named(index))
            .sort_values("robustness_index", ascending=False)
            .iloc[0]
        )
        lines.append(
            f"Between real sites, {best['name']} has a robustness index of "
            f"{best['robustness_index']:.2f}, where chance gives {best['by_chance']:.2f} and 1 "
            "means "
            "that biology alone decides."
        )
    return lines


def write_robustness_page(
    title: str,
    lines: list[str],
    tables: dict[str, pd.DataFrame],
    strips: dict[str, dict[float, np.ndarray]],
    ledger: Ledger,
    out: OutputFolder,
    formats: Iterable[str],
) -> None:
    shown = {name: own.assign(name=_named(own)) for name, own in tables.items() if "stain" in own}
    gallery, tasks = Gallery(out, "robustness", formats), []
    for name, words in _MEASURES.items() if "robustness" in shown else ():
        _chart(gallery, name, shown["robustness"], [name, f"{name}_low", f"{name}_high"], words)
    decided = tables.get("decisions", pd.DataFrame())
    for (target, cohort), rows in decided.groupby(["target", "cohort"]) if len(decided) else ():
        own, rows = (
            Gallery(out, f"{file_name(target)}-{file_name(cohort)}", formats),
            _from_clean(rows),
        )
        if "flipped" in rows and rows["flipped"].notna().any():
            _chart(
                own,
                "flips",
                rows,
                ["flipped", "flipped_low", "flipped_high"],
                "Share of calls that flip",
            )
        if "value" in rows and rows["value"].notna().any():
            _chart(
                own,
                "metric",
                rows,
                ["value", "ci_low", "ci_high"],
                METRIC_NAMES[rows["metric"].iloc[0]],
            )
        tasks.append({"name": target + f" in {cohort}" * (cohort != "all"), "charts": own.pictures})
    unstable = tables.get("unstable", pd.DataFrame())
    by_sample = (
        unstable.groupby(["sample", "target", "encoder"], sort=False) if len(unstable) else ()
    )
    page = render(
        "robustness.html",
        title=title,
        lines=lines,
        tables=shown,
        charts=gallery.pictures,
        tasks=tasks,
        unstable=sorted(
            (own for _, own in by_sample), key=lambda own: (own["severity"].min(), -len(own))
        )[:_UNSTABLE_SHOWN],
        before_after=tables.get("hardening"),
        strips=strips,
        rules=ledger.rules,
    )
    out.write("report.html", page)
