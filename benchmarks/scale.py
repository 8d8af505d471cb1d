"""What Ray costs and gains, and `run` on 10,000 slides."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import tifffile
from measure import header, measure, row
from playwright.sync_api import sync_playwright
from pyramids import TEXTURES, WORK, data_folder, slide


def cluster(tiles=2000):
    """Whole commands, with the start of Python and of Ray."""
    folder, cores = WORK / "cluster", sorted(os.sched_getaffinity(0))
    (folder / "slides").mkdir(parents=True, exist_ok=True)
    for name in "ab":
        shutil.copy(slide(20, tiles), folder / f"slides/{name}.svs")
    command = [sys.executable, "-m", "coverslip", "embed", folder / "slides", "--encoder"]
    command += ["resnet18", "--out", folder / "out"]
    on_ray = ["--cluster", "local", "--workers", "1"]
    header(f"resnet18 on 2 slides of {tiles:,} tiles", "way", "cores", "seconds", "of local")
    times = []
    for name, used, flags in (("local", 2, []), ("Ray", 2, on_ray), ("Ray", 1, on_ray)):
        shutil.rmtree(folder / "out", ignore_errors=True)
        os.sched_setaffinity(0, cores[:used])
        started = time.perf_counter()
        subprocess.run(command + flags, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
        row(name, used, times[-1], f"{times[-1] / times[0]:.0%}")
    os.sched_setaffinity(0, cores)
    print(f"\nTwo workers give {times[2] / times[1]:.2f}x one.")


def small_slides(count):
    """Crops of one real slide, each unlike the others. The label is a synthetic tint."""
    folder, rng = WORK / f"many-{count}", np.random.default_rng(0)
    if (folder / "table.csv").exists():
        return folder
    (folder / "slides").mkdir(parents=True, exist_ok=True)
    name, left, top, side, _ = TEXTURES[20]
    texture = tifffile.imread(data_folder() / "slides/aperio" / name)[top:, left:][:side, :side]
    names, labels = [f"s{number:05d}" for number in range(count)], rng.integers(2, size=count)
    places = rng.choice(1500**2, count, replace=False)
    for name, label, place in zip(names, labels, places, strict=True):
        pixels, (y, x) = np.full((512, 512, 3), 243, np.uint8), divmod(place, 1500)
        pixels[:384, :384] = texture[y:, x:][:384, :384] * [1, 1 - 0.03 * label, 1]
        options = {"resolution": (5000, 5000), "resolutionunit": "CENTIMETER"}
        path = folder / f"slides/{name}.tif"
        tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", **options)
    table = pd.DataFrame({"slide": names, "patient": names, "label": labels})
    table.to_csv(folder / "table.csv", index=False)
    time.sleep(2)
    return folder


def seconds_to_open(page):
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        tab.goto(page.as_uri())
        return time.perf_counter() - started


def many(counts=(1000, 10_000)):
    stages = "opening", "embedding", "training", "reporting"
    facts = "peak MB", "open files", "page, MB", "opens", "a rerun reaches training"
    header("run, in seconds", "slides", "all", *stages, *facts)
    for folder in map(small_slides, counts):
        shutil.rmtree(folder / "out", ignore_errors=True)
        os.environ["XDG_CACHE_HOME"] = str(folder / "out/.cache")
        found = measure("many", folder=folder)
        times = found["process_s"], *(found["seconds_by_stage"][own] for own in stages)
        page = found["page_mb"], seconds_to_open(folder / "out/report.html")
        again = measure("many", folder=folder, until_training=True)["process_s"]
        row(folder.name[5:], *times, round(found["peak_mb"]), found["files"], *page, again)
