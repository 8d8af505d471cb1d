"""Nuclei on one slide: by `cells detect`, by a plain pipeline, or the network alone."""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openslide
import torch
from scipy import ndimage
from skimage.measure import find_contours, regionprops
from skimage.segmentation import watershed

import coverslip
from coverslip.cells.detect import tiling_for
from coverslip.cells.model import Mapper, NucleiModel
from coverslip.cells.network import Maps
from coverslip.stream.plan import SlideJob, plan_slide
from coverslip.threads import available_cores

job, out = json.loads(sys.argv[1]), Path(__file__).parents[1] / "work/nuclei"
model, views, cores = NucleiModel.load(Path(job["model"])), job["views"], available_cores()
(grid,) = plan_slide(
    SlideJob("s", Path(job["slide"]), 0.5, tiling_for(model.card)[:1])
).grids.values()
shutil.rmtree(out, ignore_errors=True)


def ours():
    found = coverslip.detect_cells(job["slide"], model=job["model"], views=views, out=out)
    assert not found.failed
    return len(grid.coords)


@torch.inference_mode()
def plain():
    network, slide = Maps(model.network(), views, 0), openslide.OpenSlide(job["slide"])
    out.mkdir()
    for start in range(0, len(grid.coords), 16):
        corners = grid.coords[start : start + 16].tolist()
        tiles = np.stack([slide.read_region(xy, 0, (256, 256)).convert("RGB") for xy in corners])
        images = torch.from_numpy(tiles).permute(0, 3, 1, 2).contiguous() / 255
        np.save(out / f"{start}.npy", network(images).view(-1, 4, 256, 256))
    nuclei = []
    for maps in (own for path in out.glob("*.npy") for own in np.load(path)):
        labels = watershed(-maps[1], ndimage.label(maps[1] > 0.5)[0], mask=maps[0] > 0.5)
        for own in regionprops(labels, maps[2] * 255):
            kind = np.bincount(own.image_intensity[own.image].round().astype(int)).argmax()
            nuclei.append((own.centroid, kind, find_contours(np.pad(own.image, 1))))
    return len(grid.coords)


def bare():
    torch.set_num_threads(1)
    mapper, tile = Mapper.tuned(model, views, torch.device("cpu")), np.ones((1, 256, 256, 3), "u1")
    mapper(tile)
    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(mapper, [tile] * 80))
    return 80, time.perf_counter() - started


if job["way"] == "bare":
    tiles, seconds = bare()
else:
    started = time.perf_counter()
    tiles = {"ours": ours, "plain": plain}[job["way"]]()
    seconds = time.perf_counter() - started
print(json.dumps({"tiles": tiles, "seconds": seconds}))
