"""Kaplan-Meier curves by risk group, and time against risk."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from coverslip.report.gallery import COLOURS, short
from coverslip.report.pages import p_text
from coverslip.stats.survival import at_risk, kaplan_meier


def draw_survival(
    figure: Figure, patients: pd.DataFrame, summary: dict[str, float], unit: str
) -> None:
    ratio = "HR {hr:.2f} ({ci_low:.2f} to {ci_high:.2f})".format(**summary)
    ratio = ratio if np.isfinite(summary["hr"]) else "HR not estimable"
    groups = {"Low risk": patients[~patients["high"]], "High risk": patients[patients["high"]]}
    draw_curves(figure, groups, f"{ratio}\nlog-rank {p_text(summary['p'])}", unit)


def draw_curves(figure: Figure, groups: dict[str, pd.DataFrame], title: str, unit: str) -> None:
    """Each group has a time and an event for each patient."""
    axes, table = figure.subplots(2, sharex=True, height_ratios=[12, len(groups)])
    end, lines = np.nanmax([own["time"].max() for own in groups.values()]) or 1, []
    ticks = np.array([t for t in MaxNLocator(6).tick_values(0, end) if 0 <= t <= end])
    for row, (own, colour) in enumerate(zip(groups.values(), COLOURS, strict=False)):
        time, event = own["time"].to_numpy(), own["event"].to_numpy()
        curve = kaplan_meier(time, event)
        times, band = np.r_[0, curve.times], (np.r_[1, limit] for limit in curve.band())
        lines += axes.step(times, np.r_[1, curve.values], where="post", color=colour)
        axes.fill_between(
            times, *band, step="post", color=colour, alpha=0.3 / len(groups), linewidth=0
        )
        axes.plot(time[~event], curve.at(time[~event]), "|", color=colour, markersize=4, alpha=0.7)
        for tick, left in zip(ticks, at_risk(time, ticks), strict=True):
            table.text(tick, row, f"{left:,}", color=colour, ha="center", va="center", size=9)
    names = list(map(short, groups))
    axes.legend(lines, names, title=title, alignment="left", title_fontsize=9)
    axes.set(ylabel="Share without the event", ylim=(0, 1.02), xlim=(-0.05 * end, 1.03 * end))
    axes.set(xticks=ticks, xlabel=f"Time, in {unit}")
    axes.tick_params(labelbottom=True)
    table.set(ylim=(len(groups) - 0.5, -0.5))
    table.set_yticks(range(len(groups)), names, size=9)
    table.set_title("Number at risk", loc="left", size=9, pad=2)
    table.spines[:].set_visible(False)
    table.tick_params(length=0, labelbottom=False)


def draw_risk(figure: Figure, patients: pd.DataFrame, summary: dict[str, float], unit: str) -> None:
    axes = figure.subplots()
    for name, marker, colour, happened in (
        ("Censored", "+", "#999999", False),
        ("Event", "o", COLOURS[1], True),
    ):
        own = patients[patients["event"] == happened]
        axes.scatter(
            own["percentile"],
            own["time"],
            14,
            colour,
            marker=marker,
            alpha=0.65,
            linewidths=0.8 * (not happened),
            label=name,
        )
    if patients["percentile"].nunique() > 1:
        line = np.polyfit(patients["percentile"], patients["time"], 1)
        axes.plot([0, 100], np.polyval(line, [0, 100]), color="black", linewidth=1.2)
    rho = "Spearman’s rho {spearman:.2f}; among events {spearman_events:.2f}".format(**summary)
    axes.set_title(rho, size=10, loc="left")
    axes.legend(loc="upper right")
    axes.set(xlabel="Risk percentile", ylabel=f"Time, in {unit}", ylim=(0, None))
