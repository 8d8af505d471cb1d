"""Slides of any size in Aperio's layout, tiled with the pixels of a real one."""

import os
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

WORK = Path(__file__).parent / "work"
CHUNK = 240
# By magnification: the file, the corner and side of a square full of tissue, and µm/px.
TEXTURES = {
    20: ("tcga-cr-7395-01a-01-ts1.svs", 1100, 1300, 1920, 0.5),
    40: ("A9K0_1.svs", 100, 100, 960, 0.25),
}


def data_folder():
    if "COVERSLIP_TEST_DATA" not in os.environ:
        raise SystemExit("Set COVERSLIP_TEST_DATA to the data folder: see docs/development.md.")
    return Path(os.environ["COVERSLIP_TEST_DATA"])


def _chunks(texture, tissue, factor):
    """The JPEG of each stored tile of one level. The pattern repeats, so few are encoded."""
    small = cv2.resize(texture, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    padded, encoded = np.pad(tissue, (0, factor)), {}
    for top in range(0, tissue.shape[0], factor):
        for left in range(0, tissue.shape[1], factor):
            mask = padded[top : top + factor, left : left + factor]
            y, x = (np.arange(CHUNK) + start * CHUNK // factor for start in (top, left))
            y, x = y % len(small), x % len(small)
            key = y[0], x[0], mask.tobytes()
            if key not in encoded:
                inside = cv2.resize(mask, (CHUNK, CHUNK), interpolation=cv2.INTER_NEAREST)
                pixels = np.where(inside[..., None], small[y][:, x], np.uint8(243))
                encoded[key] = imagecodecs.jpeg8_encode(
                    pixels, 75, colorspace="RGB", outcolorspace="RGB"
                )
            yield encoded[key]


def write_slide(path, magnification, columns, rows):
    """An oval of tissue on `columns` by `rows` stored tiles, with levels at 1, 4, 16 and so on."""
    name, left, top, side, mpp = TEXTURES[magnification]
    texture = tifffile.imread(data_folder() / "slides/aperio" / name)[top:, left:][:side, :side]
    y, x = np.ogrid[-1 : 1 : rows * 1j, -1 : 1 : columns * 1j]
    tissue = (np.hypot(x, y) < 0.9).astype(np.uint8)
    description = f"Aperio Image Library v12\nBenchmark|AppMag = {magnification}|MPP = {mpp}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path.with_suffix(".part"), bigtiff=True) as tiff:
        factor = 1
        while factor == 1 or columns * CHUNK // factor > 1000:
            tiff.write(
                _chunks(texture, tissue, factor),
                shape=(rows * CHUNK // factor, columns * CHUNK // factor, 3),
                dtype=np.uint8,
                tile=(CHUNK, CHUNK),
                compression="jpeg",
                compressionargs={"outcolorspace": "RGB"},
                photometric="rgb",
                description=description,
                metadata=None,
            )
            if factor == 1:  # readers take the second image of an SVS for its thumbnail
                thumbnail = np.where(tissue[..., None], texture[0, 0], np.uint8(243))
                tiff.write(thumbnail, description=description, metadata=None)
            factor *= 4
    path.with_suffix(".part").rename(path)


def slide(magnification, tiles):
    """A slide with about this many tissue tiles of 256 px at 0.5 µm/px, made once."""
    path = WORK / f"{magnification}x-{tiles}.svs"
    if not path.exists():
        side = round((tiles / (np.pi * 0.45**2)) ** 0.5 * 256 / CHUNK * magnification / 20)
        write_slide(path, magnification, side, side)
    return path
