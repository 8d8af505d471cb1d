"""The viewer on a slide of 100,000 px."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from measure import header, row
from playwright.sync_api import sync_playwright
from pyramids import WORK, write_slide

from coverslip.explain.atlas import Atlas, Case, MapSet, SlideEntry
from coverslip.explain.layers import Layer
from coverslip.slides.grid import Tiling
from coverslip.slides.painting import cell_colours
from coverslip.slides.preview import write_preview
from coverslip.store.cells import create_cells
from coverslip.store.features import create_features
from coverslip.store.folder import OutputFolder
from coverslip.stream.plan import SlideJob, plan_slide

COVERSLIP = Path(sys.executable).with_name("coverslip")
SETTLED = "state.layers.heat && !Object.values(state.layers).some(l => l?.isLoading?.())"
TIMES = """performance.getEntries().filter(r => /tile|heat/.test(r.name))
    .map(r => [r.responseEnd - r.requestStart, r.duration])"""


def mapped_slide():
    """Random evidence on every tile, as embedding them would take an hour."""
    slide, out = WORK / "viewer.svs", OutputFolder(WORK / "viewer", "run", ["maps", "view.json"])
    if not slide.exists():
        write_slide(slide, 20, 417, 334)
    plan = plan_slide(SlideJob("s", slide, 0.5, (Tiling(256, 0.5),)))
    (grid,), base = plan.grids.values(), plan.cutter.slide.levels[0]
    tiles = pd.DataFrame(grid.coords, columns=["x", "y"])
    out.write("maps/s.csv", tiles.assign(evidence=np.random.default_rng(0).normal(size=len(tiles))))
    with create_features(out.path / "s.h5", {"encoder": "none"}) as file:
        file["features"] = np.zeros((len(tiles), 1))
        write_preview(file, plan.preview)
    entry = SlideEntry([base.width, base.height], [0, 0], 0.5, False, "s.h5", str(slide))
    layers = [Layer("evidence", "Evidence", "evidence", 3)]
    Atlas({"s": entry}, [MapSet("maps", "Random", "", "", layers, {"s": Case(256)})]).write(out)
    out.finish({})
    return out.path, f"{len(tiles):,} tiles"


def with_nuclei(cells=1_000_000):
    """The same slide, with synthetic squares where the views are."""
    atlas, out = (
        Atlas.read(WORK / "viewer"),
        OutputFolder(WORK / "viewer-cells", "run", ["view.json"]),
    )
    rng, classes = np.random.default_rng(0), ["epithelial", "lymphocyte"]
    x, y = (rng.uniform(0.25, 0.75, (cells, 2)) * (100_000, 80_000)).T
    columns = {"x": x, "y": y, "class": rng.choice(np.array(classes, object), cells)}
    columns |= dict.fromkeys(("probability", "area_um2"), np.ones(cells, np.float32))
    with create_cells(out.path / "s.parquet", {}) as append:
        append(columns | {"outline": shapely.to_wkb(shapely.box(x - 6, y - 6, x + 6, y + 6))})
    shutil.copy(WORK / "viewer/s.h5", out.path)
    layer = Layer("class", "Nuclei", "cells", classes=cell_colours(classes))
    Atlas(atlas.slides, [MapSet(".", "Random", "", "", [layer], {"s": Case(0)})]).write(out)
    out.finish({})
    return out.path, f"{cells:,} nuclei"


def speed():
    columns = "start-up, s", "first view, ms", "requests", "median, ms", "95%, ms"
    header("100,080 × 80,160 px", "layer", *columns, "95% with the queue, ms")
    for make in (mapped_slide, with_nuclei):
        browse(*make())


def browse(folder, name):
    rng = np.random.default_rng(0)
    started = time.perf_counter()
    server = subprocess.Popen([COVERSLIP, "view", folder], stdout=subprocess.PIPE, text=True)
    url, start_up = server.stdout.readline(), time.perf_counter() - started
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 900})

        def settle():
            while not page.evaluate(SETTLED):
                time.sleep(0.01)

        page.goto(url)
        settle()
        first_view = page.evaluate(
            "performance.setResourceTimingBufferSize(1e5), performance.now()"
        )
        for zoom in [*range(8, 15)] * 6:
            x, y = rng.uniform(0.25, 0.75, 2) * (100_000, 80_000)
            page.evaluate(f"void map.setView(point({x}, {y}), {zoom}, {{animate: false}})")
            settle()
        times, queued = np.transpose(page.evaluate(TIMES))
    server.terminate()
    row(
        name,
        start_up,
        first_view,
        len(times),
        *np.quantile(times, [0.5, 0.95]),
        np.quantile(queued, 0.95),
    )
