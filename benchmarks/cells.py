"""`cells detect` beside a plain pipeline, its post-processing alone, and a model's accuracy."""

import shutil
import time

import cv2
import numpy as np
import shapely
from measure import header, measure, rate, row
from pyramids import WORK, data_folder, slide

import coverslip
from coverslip.cells.blocks import find_nuclei, in_blocks
from coverslip.cells.model import NucleiModel
from coverslip.slides.geojson import to_geojson
from coverslip.store.cells import create_cells

MODEL = WORK / "consep"
CLASSES = ["epithelial", "lymphocyte", "eosinophil", "connective"]


def accuracy():
    folder = data_folder() / "nuclei"
    shutil.rmtree(MODEL, ignore_errors=True)
    coverslip.train_cells(folder / "consep", minutes=12, out=MODEL)
    for name, options in (("consep", {}), ("monuseg", {"image_mpp": 0.25})):
        found = coverslip.evaluate_cells(
            folder / name, model=MODEL, out=WORK / name / "test", **options
        )
        print(f"\n{name}\n", found.metrics.round(3).to_string(index=False), flush=True)


def detect():
    header("cells detect, one view", "way", "tiles", "tiles/s", "peak MB", "over plain", "of bare")
    ways = ("bare", 300), ("plain", 300), ("ours", 300), ("ours", 1500)
    found = [measure("nuclei", way=w, slide=slide(20, n), model=MODEL, views=1) for w, n in ways]
    for (way, _), own in zip(ways, found, strict=True):
        ratios = f"{rate(own) / rate(found[1]):.1f}x", f"{rate(own) / rate(found[0]):.0%}"
        row(way, own["tiles"], rate(own), own["peak_mb"], *ratios)


def post_processing():
    """Synthetic maps of touching discs, at 6,000 a mm² and 0.5 µm/px."""
    card, rng, side = NucleiModel.load(MODEL).card, np.random.default_rng(0), 16
    core = card.core_px
    maps, area_mm2 = np.zeros((4, side * core, side * core), np.uint8), (side * core / 2000) ** 2
    pitch = 2000 / 6000**0.5
    places = np.stack(np.meshgrid(*[np.arange(8, side * core, pitch)] * 2), -1).reshape(-1, 2)
    for xy in (places + rng.uniform(-6, 6, places.shape)).astype(int).tolist():
        cv2.circle(maps[0], xy, 8, 255, -1)
        cv2.circle(maps[1], xy, 5, 255, -1)
    maps[1], maps[3] = cv2.blur(maps[1], (5, 5)), 255
    tiles = [
        ((x, y), maps[:, y * core :, x * core :][:, :core, :core])
        for y, x in np.ndindex(side, side)
    ]
    started = time.perf_counter()
    found = sum(len(find_nuclei(block, card.rules).nuclei.xy) for block in in_blocks(tiles))
    header("post-processing, one thread", "nuclei a mm²", "ms a mm²")
    row(found / area_mm2, 1000 * (time.perf_counter() - started) / area_mm2)


def synthetic_cells(folder, cells):
    """A slide's cells and its table. A round tumour in stroma goes to `regions`."""
    rng, side = np.random.default_rng(0), 2000 * (cells / 6000) ** 0.5
    (folder / "regions").mkdir()
    x, y = rng.uniform(0, side, (2, cells))
    columns = {"x": x, "y": y, "class": rng.choice(np.array(CLASSES, object), cells)}
    columns |= dict.fromkeys(("probability", "area_um2"), np.ones(cells, np.float32))
    columns["outline"] = shapely.to_wkb(shapely.box(x - 6, y - 6, x + 6, y + 6))
    facts = {"mpp": 0.5, "classes": CLASSES, "origin_px": [0, 0], "recipe": "synthetic"}
    with create_cells(folder / "s.parquet", facts) as append:
        append(columns)
    tumour = shapely.Point(side / 2, side / 2).buffer(side / 2.5)
    shapes = np.array([tumour, shapely.box(0, 0, side, side) - tumour])
    names = [{"classification": {"name": name}} for name in ("tumour", "stroma")]
    (folder / "regions/s.geojson").write_text(to_geojson(shapes, names, (0, 0)))
    (folder / "table.csv").write_text("slide,patient\ns,p\n")
    return folder / "s.parquet", folder / "table.csv"
