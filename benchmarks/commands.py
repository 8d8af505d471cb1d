"""Every command, by command line and from Python, on a small input and one ten times as large.

Each case writes its input to a folder, and gives the function, its arguments and its options.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import shapely
from cells import MODEL, synthetic_cells
from measure import header, row
from pyramids import WORK, data_folder, slide

import coverslip
from coverslip.slides.geojson import to_geojson

WORDS = {f"{verb}_cells": f"cells {verb}" for verb in ("detect", "score", "train", "evaluate")}


def clinical(folder, patients):
    rng = np.random.default_rng(1)
    risk, names = rng.normal(size=patients), [f"p{number:05d}" for number in range(patients)]
    death, loss = rng.exponential(40 * np.exp(-risk)), rng.exponential(60, patients)
    table = pd.DataFrame({"patient": names, "marker": risk, "age": rng.integers(40, 85, patients)})
    table = table.assign(stage=rng.choice(["I", "II", "III"], patients), label=(risk > 0) * 1)
    table = table.assign(months=np.minimum(death, loss).round(1), dead=(death < loss) * 1)
    table.to_csv(folder / "table.csv", index=False)
    return table


def bags(folder, patients):
    """Of 200 tiles by 384, with the signal in a tenth of the tiles."""
    rng, places = np.random.default_rng(1), 256 * np.argwhere(np.ones((10, 20)))
    (folder / "bags").mkdir()
    for own in clinical(folder, patients).itertuples():
        features = rng.standard_normal((200, 384), np.float32)
        features[:20, :32] += max(own.marker + 1, 0)
        with h5py.File(folder / f"bags/{own.patient}.h5", "w") as file:
            file["features"], file["coords"] = features, places
    return folder / "bags", folder / "table.csv"


def links(folder, target, count):
    (folder / "slides").mkdir()
    for number in range(count):
        os.link(target, folder / f"slides/s{number}.svs")
    return folder / "slides"


def real_patches(**options):
    folder = data_folder() / "patches/ebhi"
    return [folder, folder / "labels.csv"], {"patient": "case_id", "encoder": "resnet18"} | options


def check(folder, size):
    return "check", [links(folder, slide(40, 5500), size)], {}


def embed(folder, size):
    return "embed", [slide(40, size)], {"encoder": "resnet18"}


def classes(folder, size):
    return "run", bags(folder, size), {"target": "label"}


def survival(folder, size):
    return "run", bags(folder, size), {"time": "months", "event": "dead", "covariate": "age"}


def predict(folder, size):
    (folder / "old").mkdir()
    options = {"target": "label", "model": "abmil", "epochs": 1, "damp": 0}
    run = coverslip.run(*bags(folder / "old", 20), out=folder / "run", **options)
    return "predict", [run.out, *bags(folder, size)], {}


def export(folder, size):
    slides = links(folder, slide(20, 12), 1)
    (made,) = coverslip.embed(slides, encoder="resnet18", out=folder / "ours").folders.values()
    for number in range(1, size):
        os.link(made / "s0.h5", made / f"s{number}.h5")
    return "export", [folder / "ours"], {"format": "trident"}


def patches(folder, size):
    names = [{"classification": {"name": "tumour"}}]
    outline = to_geojson(np.array([shapely.box(0, 0, 45_000, 45_000)]), names, (0, 0))
    (folder / "s.geojson").write_text(outline)
    return "patches", [slide(40, 5500)], {"keep_regions": folder / "s.geojson", "per_class": size}


def signatures(folder, size):
    matrix = pd.read_csv(data_folder() / "expression/gbm_rsem.tsv.gz", sep="\t", index_col=0)
    matrix.iloc[:, :size].to_csv(folder / "rna.csv")
    return "signatures", [folder / "rna.csv"], {}


def outcomes(folder, size):
    clinical(folder, size)
    options = {"time": "months", "event": "dead", "covariate": ["marker", "age", "stage"]}
    return "outcomes", [folder / "table.csv"], options


def detect(folder, size):
    return "detect_cells", [slide(20, size)], {"model": MODEL, "views": 1}


def score(folder, size):
    return "score_cells", synthetic_cells(folder, size), {"regions": folder / "regions"}


def train(folder, size):
    return "train_cells", [data_folder() / "nuclei/consep"], {"steps": size, "views": 1}


def evaluate(folder, size):
    real = data_folder() / "nuclei/consep"
    index = pd.read_csv(real / "index.csv").query("split == 'test'")[:size]
    index.to_csv(folder / "index.csv", index=False)
    for file in (file for name in index["name"] for file in real.glob(f"*/{name}.*")):
        (folder / file.parent.name).mkdir(exist_ok=True)
        (folder / file.relative_to(real)).symlink_to(file)
    return "evaluate_cells", [folder], {"model": MODEL, "views": 1}


def robustness(folder, size):
    return "robustness", *real_patches(samples=size, severity=0.5)


def harden(folder, size):
    return "harden", *real_patches(steps=size, tiles=256, test_tiles=8, perturbation="fading")


def drift(folder, size):
    reference = links(folder, slide(20, 100), 1)
    for day in pd.date_range("2027-01-01", periods=size):
        (own := folder / f"rescans/{day.date()}").mkdir(parents=True)
        os.link(reference / "s0.svs", own / "s0.svs")
    return "drift", [reference, folder / "rescans"], {}


CASES = {
    check: (100, "slides"),
    embed: (50, "tiles"),
    classes: (40, "patients, classes"),
    survival: (40, "patients, survival"),
    predict: (100, "patients"),
    export: (100, "slides"),
    patches: (100, "patches"),
    signatures: (16, "samples"),
    outcomes: (500, "patients"),
    detect: (20, "tiles"),
    score: (100_000, "cells"),
    train: (3, "steps"),
    evaluate: (1, "image"),
    robustness: (6, "patches"),
    harden: (4, "steps"),
    drift: (2, "days"),
}


def by_command_line(name, arguments, options):
    line = [sys.executable, "-m", "coverslip", *WORDS.get(name, name).split(), *arguments]
    for option, values in options.items():
        for value in values if isinstance(values, list) else [values]:
            line += [f"--{option.replace('_', '-')}", value]
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    assert not done.returncode, done.stderr


def by_python(name, arguments, options):
    getattr(coverslip, name)(*arguments, **options)


def seconds(way, name, arguments, options):
    started = time.perf_counter()
    way(name, arguments, options)
    return time.perf_counter() - started


def timed(case, size, way):
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        name, arguments, options = case(Path(folder), size)
        getattr(coverslip, name)  # its imports are not on the clock of a program that is running
        return name, seconds(way, name, arguments, options | {"out": Path(folder, "out")})


def every_command(cases=CASES):
    header("In seconds", "command", "input", "command line", "10x", "Python", "10x")
    for case in cases:
        size, unit = CASES[case]
        ways = by_command_line, by_python
        names, times = zip(*(timed(case, n * size, w) for w in ways for n in (1, 10)), strict=True)
        row(f"`{WORDS.get(names[0], names[0])}`", f"{size:,} {unit}", *times)


def start():
    header("Commands with no input", "command", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        outs = {"init survival": {"out": f"{folder}/study.toml"}, "demo": {"out": f"{folder}/demo"}}
        for name in ("--help", "encoders", "init survival", "demo"):
            row(f"`{name}`", f"{seconds(by_command_line, name, [], outs.get(name, {})):.2f}")
