"""The report of `outcomes`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from scipy.special import chdtrc

from coverslip.ledger import Ledger
from coverslip.outcome.terms import Covariate
from coverslip.report.gallery import COLOURS, GUIDE, Gallery, short
from coverslip.report.pages import p_text, render
from coverslip.report.survival_figures import draw_curves
from coverslip.stats.survival import log_rank
from coverslip.store.folder import OutputFolder, file_name

_EVENTS_A_TERM, _MOST_CURVES, _MOST_ROWS, _WIDEST = 10, 12, 60, 100


def _ratio(row: pd.Series) -> str:
    return (
        f"not estimated ({row['flag']})"
        if row["flag"]
        else "{hr:#.3g} ({ci_low:#.3g} to {ci_high:#.3g})".format(**row) + f", {p_text(row['p'])}"
    )


def _draw_forest(figure: Figure, rows: pd.DataFrame, names: Iterable[str]) -> None:
    axes, places = figure.subplots(), -np.arange(len(rows))
    low, high, middle = (rows[c].clip(1 / _WIDEST, _WIDEST) for c in ("ci_low", "ci_high", "hr"))
    axes.hlines(places, low, high, color=COLOURS[0])
    axes.plot(middle, places, "s", color=COLOURS[0], markersize=5)
    axes.axvline(1, **GUIDE)
    left, right = np.fmin(low.min(), 0.5) / 1.1, np.fmax(high.max(), 2) * 1.1
    axes.set(xscale="log", xlim=(left, right), xlabel="Hazard ratio", ylim=(places[-1] - 0.7, 0.7))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right / left < 300 else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(places, list(names), size=9)
    axes.secondary_yaxis("right").set_yticks(
        places, [_ratio(row) for _, row in rows.iterrows()], size=9
    )
    axes.spines["left"].set_visible(False)


def findings(cox: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The multivariable ratios in words, and the reasons to doubt them."""
    joint = cox[cox["model"] == "multivariable"]
    lines = [f"{row['term']}, {row['unit']}: HR {_ratio(row)}" for _, row in joint.iterrows()]
    flagged = cox[cox["flag"] != ""].drop_duplicates(["term", "flag"])
    warnings = [f"{row.term} has no {row.model} ratio: {row.flag}." for row in flagged.itertuples()]
    if (events := joint["events"].iloc[0]) < _EVENTS_A_TERM * len(joint):
        warnings.append(
            f"The joint model has {events} events, under {_EVENTS_A_TERM} for each term: its "
            "ratios are unsteady."
        )
    warnings += [
        f"The effect of {row.term} may change with time ({p_text(row.ph_p)}), so its "
        "ratio is an average."
        for row in joint[joint["ph_p"] < 0.05].itertuples()
    ]
    return lines, warnings


def write_outcome_page(
    title: str,
    tables: dict[str, pd.DataFrame],
    covariates: list[Covariate],
    outcomes: pd.DataFrame,
    unit: str,
    ledger: Ledger,
    out: OutputFolder,
    formats: Iterable[str],
) -> None:
    forests, curves = Gallery(out, "forest", formats), Gallery(out, "kaplan-meier", formats)
    for model, rows in tables["cox"].groupby("model"):
        rows = rows.head(_MOST_ROWS)
        with forests.figure(str(model), 10, 0.9 + 0.42 * len(rows)) as figure:
            _draw_forest(
                figure, rows, (f"{short(r.term)}\n{short(r.unit)}" for r in rows.itertuples())
            )
    if len(rows := tables["subgroups"]):
        rows = pd.concat(own for _, own in rows.groupby(["column", "term"], sort=False)).head(
            _MOST_ROWS
        )
        names = (
            f"{short(r.term)}\n{short(f'{r.column}: {r.group}')} ({r.events} events)"
            for r in rows.itertuples()
        )
        with forests.figure("subgroups", 10, 0.9 + 0.42 * len(rows)) as figure:
            _draw_forest(figure, rows, names)
    for covariate in covariates[:_MOST_CURVES]:
        known = outcomes.assign(group=covariate.groups).dropna()
        if 1 < (size := known["group"].nunique()) <= len(COLOURS):
            statistic = log_rank(*(known[c].to_numpy() for c in ("time", "event", "group")))
            heading = f"{short(covariate.name)}\nlog-rank {p_text(chdtrc(size - 1, statistic))}"
            with curves.figure(file_name(covariate.name)) as figure:
                draw_curves(figure, dict(list(known.groupby("group"))), heading, unit)
    lines, warnings = findings(tables["cox"])
    page = render(
        "outcomes.html",
        title=title,
        lines=lines,
        warnings=warnings,
        forests=forests.pictures,
        curves=curves.pictures,
        rules=ledger.rules,
        excluded=len(ledger.exclusions),
        **tables,
    )
    out.write("report.html", page)
