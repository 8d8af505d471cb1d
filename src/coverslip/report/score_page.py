"""The report of `cells score`, and each slide's picture."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure

from coverslip.cells.slide_scores import Scored
from coverslip.ledger import Ledger
from coverslip.report.gallery import COLOURS, Gallery, short
from coverslip.report.pages import p_text, render
from coverslip.slides.preview import Preview, resize_to
from coverslip.store.folder import OutputFolder

KEY = {
    "tumour cells at the front": (213, 94, 0),
    "other tumour cells": (0, 114, 178),
    "invasive border": (0, 0, 0),
    "tumour region": (0, 170, 60),
}
_SIDE_PX, _SLIDES_SHOWN, _PANELS = 900, 60, 8


def draw_slide(scored: Scored, preview: Preview | None, mpp: float) -> np.ndarray:
    """On the slide's picture, or else on its other cells."""
    field, (front, centre, border, region) = scored.field, KEY.values()
    if preview:
        corner, size = np.reshape(preview.box0_px, (2, 2)) * mpp
        picture = resize_to(preview.rgb, _SIDE_PX) // 2 + 127
    else:
        everything = field.xy if len(field.xy) else np.zeros((1, 2))
        corner, size = everything.min(axis=0) - 50, np.ptp(everything, axis=0) + 100
        picture = np.full(
            (*np.ceil(size / size.max() * _SIDE_PX).astype(int)[::-1], 3), 255, np.uint8
        )
    scale = picture.shape[1] / size[0]

    def dots(xy: np.ndarray, colour: Iterable[int]) -> None:
        x, y = ((xy - corner) * scale).astype(int).clip(0, np.subtract(picture.shape[1::-1], 1)).T
        mask, side = np.zeros(picture.shape[:2], np.uint8), max(round(4 * scale), 1)
        mask[y, x] = 1
        picture[cv2.dilate(mask, np.ones((side, side), np.uint8)) > 0] = colour

    dots(field.xy[: 0 if preview else None], (205, 205, 205))
    dots(tumour := field.xy[field.tumour], centre)
    dots(tumour[:0] if field.front is None else tumour[field.front], front)
    if tissue := scored.tissue:
        outline = shapely.get_rings(shapely.get_parts(tissue.tumour))
        for lines, colour, width in (
            (outline, region, 1),
            (shapely.get_parts(tissue.border), border, 3),
        ):
            points = [
                ((shapely.get_coordinates(own) - corner) * scale).astype(np.int32) for own in lines
            ]
            cv2.polylines(picture, points, False, colour, width, cv2.LINE_AA)
    return picture


def _draw_pairs(figure: Figure, by_patient: pd.Series, tests: pd.DataFrame) -> None:
    for place, row in enumerate(tests.itertuples(), 1):
        own = by_patient.xs((row.cell_class, row.radius_um), level=["cell_class", "radius_um"])
        pairs = own.unstack()[["front", "centre"]].dropna().to_numpy().T
        axes = figure.add_subplot(-(-len(tests) // 4), 4, place)
        axes.plot(
            pairs,
            color=COLOURS[0],
            alpha=min(8 / pairs.shape[1], 0.5),
            linewidth=1,
            rasterized=True,
        )
        axes.plot(np.median(pairs, axis=1), "o-", color=COLOURS[1])
        axes.set_xticks([0, 1], ["Front", "Centre"])
        axes.set(xlim=(-0.3, 1.3), ylim=(0, None), ylabel="Cells per mm²" * (place % 4 == 1))
        axes.set_title(f"{short(row.cell_class)}\n{p_text(row.p_holm)}", size=10)


def _draw_correlations(figure: Figure, rows: pd.DataFrame) -> None:
    names = list(dict.fromkeys([*rows["first"], *rows["second"]]))
    grid = rows.pivot(index="second", columns="first", values="rho").reindex(
        index=names[1:], columns=names[:-1]
    )
    axes = figure.subplots()
    axes.imshow(grid, "RdBu_r", vmin=-1.3, vmax=1.3)
    for (row, column), rho in np.ndenumerate(grid.to_numpy()):
        axes.text(
            column, row, f"{rho:.2f}" * bool(np.isfinite(rho)), ha="center", va="center", size=9
        )
    axes.set_xticks(range(grid.shape[1]), list(map(short, grid.columns)), rotation=35, ha="right")
    axes.set_yticks(range(len(grid)), list(map(short, grid.index)))
    axes.spines[:].set_visible(False)


def write_score_page(
    tables: dict[str, pd.DataFrame],
    by_patient: pd.DataFrame,
    pictures: dict[str, Path],
    radius_um: float,
    ledger: Ledger,
    out: OutputFolder,
    formats: Iterable[str],
) -> None:
    """The charts show one radius."""
    gallery, paired, related = (
        Gallery(out, "scores", formats),
        tables["front_centre"],
        tables["correlations"],
    )
    if len(paired) and len(paired := paired[paired["radius_um"] == radius_um].head(_PANELS)):
        with gallery.figure("front-centre", 10, 3 * -(-len(paired) // 4)) as figure:
            _draw_pairs(figure, by_patient["per_mm2"], paired)
    if len(related) and len(
        related := related.query("region == 'whole' and radius_um == @radius_um")
    ):
        with gallery.figure("correlations", 6, 1.5 + 0.6 * related["second"].nunique()) as figure:
            _draw_correlations(figure, related)
    keys = ["cell_class", "radius_um", "region"]
    summary = by_patient["score"].dropna().groupby(keys, sort=False).describe()
    page = render(
        "scores.html",
        title="Immune scores",
        slides=tables["slides"],
        shown=tables["slides"].sort_values("border_mm", kind="stable").head(_SLIDES_SHOWN),
        patients=tables.get("patients"),
        summary={key: own.droplevel([0, 1]) for key, own in summary.groupby(keys[:2])},
        radius_um=radius_um,
        pictures=pictures,
        key=KEY,
        charts=gallery.pictures,
        rules=ledger.rules,
        excluded=ledger.excluded(),
    )
    out.write("report.html", page)
