"""Tissue masks beside LazySlide's, on real thumbnails. Writes work/masks.jpg to look at."""

import cv2
import numpy as np
import pandas as pd
import tifffile
from measure import PEER_PYTHON, header, measure, row
from PIL import Image
from pyramids import WORK, data_folder

from coverslip.slides.preview import resize_to
from coverslip.slides.tissue import find_tissue

# The pictures record no scale. These are guesses at their longer side, from what they show.
USUAL_MM = 24
SIDE_MM = {"biopsy_ink": 14, "blue_pen": 8, "clean_dense": 14, "test-mask_slide": 3.5}
SIDE_MM |= {"green_pen_closeup": 3, "red_pen_closeup": 2}
PANEL_PX = 300


def panel(rgb, mask=None):
    shown = rgb if mask is None else np.where(mask[..., None], rgb, 0.4 * rgb + [0, 80, 80])
    shown = resize_to(shown.astype(np.uint8), PANEL_PX - 6)
    return np.pad(shown, [(0, PANEL_PX - side) for side in shown.shape[:2]] + [(0, 0)])


def artefacts():
    folder, copies = data_folder() / "slides/thumbnails", WORK / "thumbnails"
    copies.mkdir(parents=True, exist_ok=True)
    index, images = pd.read_csv(folder / "index.csv"), {}
    for name in index["file"]:
        rgb, stem = np.asarray(Image.open(folder / name).convert("RGB")), name.split(".")[0]
        images[stem] = rgb, 1000 * SIDE_MM.get(stem, USUAL_MM) / max(rgb.shape)
        scale = {"resolution": (1e4 / images[stem][1],) * 2, "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(copies / f"{stem}.tif", rgb, tile=(256, 256), **scale)
    measure("peer_masks", PEER_PYTHON, slides=[copies / f"{stem}.tif" for stem in images])

    header("Share of the labelled artefact that is kept", "picture", "Coverslip", "LazySlide")
    strips = []
    for (stem, (rgb, mpp)), labelled in zip(images.items(), index["mask"], strict=True):
        masks = find_tissue(rgb, mpp).tissue, np.asarray(Image.open(copies / f"{stem}.png")) > 0
        strips.append(np.hstack([panel(rgb), *(panel(rgb, mask) for mask in masks)]))
        if pd.notna(labelled):
            artefact = np.asarray(Image.open(folder / labelled).convert("L")) > 0
            row(stem, *(f"{mask[artefact].mean():.1%}" for mask in masks))
    sheet = np.vstack([np.hstack(strips[start : start + 3]) for start in range(0, len(strips), 3)])
    cv2.imwrite(str(WORK / "masks.jpg"), sheet[..., ::-1])
    print(f"\nEach picture, then Coverslip's mask, then LazySlide's: {WORK / 'masks.jpg'}")
