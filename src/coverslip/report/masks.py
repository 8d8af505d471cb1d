"""The contact sheet: each slide's tissue and ink, the most doubtful slides first."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from coverslip.report.pages import render
from coverslip.report.pictures import picture_uri
from coverslip.slides.preview import Preview, read_preview, resize_to
from coverslip.store.features import stored_attributes
from coverslip.store.folder import OutputFolder

SHEET = "masks.html"
_SLIDES_SHOWN, _PICTURE_PX = 300, 420
_TISSUE_RGB, _INK_RGB = (0, 130, 60), (255, 160, 0)


@dataclass(frozen=True)
class MaskCard:
    sample: str
    picture: str
    tiles: int
    concerns: list[str]


def draw_masks(preview: Preview, longest_px: int) -> np.ndarray:
    picture = resize_to(preview.rgb, longest_px)
    for mask, colour in ((preview.tissue, _TISSUE_RGB), (preview.ink, _INK_RGB)):
        small = resize_to(mask, longest_px).astype(np.uint8)
        outlines, _ = cv2.findContours(small, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, outlines, -1, colour, 1)
    return picture


def mask_cards(files: Mapping[str, Path], previews: Mapping[str, Preview]) -> list[MaskCard]:
    """From feature files, and from previews that have none."""
    concern = {
        name: stored_attributes(path, "concern").get("concern") for name, path in files.items()
    }
    concern |= {name: sum(preview.concerns().values()) for name, preview in previews.items()}
    ranked = sorted((-weight, name) for name, weight in concern.items() if weight is not None)
    cards = []
    for _, name in ranked[:_SLIDES_SHOWN]:
        if preview := previews.get(name) or read_preview(files[name]):
            picture = picture_uri(draw_masks(preview, _PICTURE_PX))
            cards.append(MaskCard(name, picture, preview.tiles, list(preview.concerns())))
    return cards


def write_contact_sheet(cards: list[MaskCard], out: OutputFolder) -> None:
    if cards:
        out.write(SHEET, render("masks.html", title="Tissue masks", masks=cards))
