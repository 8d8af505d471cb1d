"""The control charts of `drift`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverslip.ledger import Ledger
from coverslip.report.gallery import COLOURS, Gallery, short
from coverslip.report.pages import render
from coverslip.store.folder import OutputFolder, file_name
from coverslip.variation.control import MEASURES

_DAYS_DRAWN = 120


def _draw(figure: Figure, days: pd.DataFrame, names: list[str]) -> None:
    panels, x = figure.subplots(-(-len(names) // 2), 2, sharex=True).ravel(), np.arange(len(days))
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    for axes, name in zip(panels, names, strict=False):
        values, limit = days[name].to_numpy(), days[f"{name}_limit"].to_numpy()
        edges, band = np.r_[x, len(x)] - 0.5, np.r_[limit, limit[-1]]
        axes.fill_between(edges, -band * MEASURES[name].signed, band, step="post", color="#e6eef4")
        axes.plot(x, values, ".-", color=COLOURS[0], linewidth=1)
        axes.plot(x[np.abs(values) > limit], values[np.abs(values) > limit], "o", color=COLOURS[1])
        axes.set_title(MEASURES[name].title, size=10, loc="left")
        ticks = x[:: -(-len(x) // 6)]
        axes.set_xticks(
            ticks, list(map(short, days["day"].iloc[ticks])), size=8, rotation=25, ha="right"
        )


def write_drift_page(
    history: pd.DataFrame,
    lines: list[str],
    ledger: Ledger,
    out: OutputFolder,
    formats: Iterable[str],
) -> None:
    gallery, names = (
        Gallery(out, "control", formats),
        [name for name in MEASURES if name in history],
    )
    slides = []
    for name, days in history.groupby("slide"):
        with gallery.figure(
            key := file_name(str(name)), 10, 0.6 + 1.7 * -(-len(names) // 2)
        ) as figure:
            _draw(figure, days.tail(_DAYS_DRAWN), names)
        slides.append(
            {"name": name, "chart": gallery.pictures[key], "alarms": days[days["alarm"]].tail(10)}
        )
    page = render(
        "drift.html",
        title="Drift of the reference slides",
        lines=lines,
        slides=slides,
        rules=ledger.rules,
        excluded=ledger.excluded(),
    )
    out.write("report.html", page)
