"""The report of a nuclei model on labelled images."""

import cv2
import numpy as np
import pandas as pd

from coverslip.cells.metrics import Segmented
from coverslip.ledger import Ledger
from coverslip.report.pages import render
from coverslip.slides.painting import cell_colours
from coverslip.store.folder import OutputFolder

_SHOWN_PX = 520


def _outlined(rgb: np.ndarray, nuclei: Segmented, colours: np.ndarray) -> np.ndarray:
    labels, picture = nuclei.labels[:_SHOWN_PX, :_SHOWN_PX], rgb[:_SHOWN_PX, :_SHOWN_PX].copy()
    ring = np.ones((4, 4) if len(labels) > 300 else (2, 2), np.uint8)
    edge = (labels > 0) & (
        cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, ring) > 0
    )
    picture[edge] = colours[nuclei.classes[labels[edge] - 1]]
    return picture


def comparison(
    rgb: np.ndarray, true: Segmented, found: Segmented, classes: list[str], alike: bool
) -> list[np.ndarray]:
    """A corner of the image, with the true outlines and with the model's."""
    colours = np.array(list(cell_colours(classes).values()))
    return [_outlined(rgb, true, colours if alike else 0 * colours), _outlined(rgb, found, colours)]


def write_nuclei_page(
    title: str,
    classes: list[str],
    metrics: pd.DataFrame,
    examples: list[tuple[str, list[np.ndarray]]],
    ledger: Ledger,
    out: OutputFolder,
) -> None:
    values = {
        name: dict(own[["metric", "value"]].to_numpy())
        for name, own in metrics.groupby("class", sort=False)
    }
    page = render(
        "nuclei.html",
        title=title,
        overall=values.pop("all"),
        by_class=values,
        colours=cell_colours(classes),
        examples=examples,
        rules=ledger.rules,
    )
    out.write("report.html", page)
