"""Synthetic inputs with known answers, and OpenSlide as the oracle."""

import io
import json
from contextlib import contextmanager
from pathlib import Path

import cv2
import h5py
import numpy as np
import openslide
import pandas as pd
import tifffile
import torch
from PIL import Image
from shapely.geometry import mapping
from typer.testing import CliRunner

import coverslip
from coverslip.cli.app import app
from coverslip.cohort.sources import find_samples
from coverslip.features.files import open_feature_files
from coverslip.ledger import Ledger

GLASS = 243
NUCLEI_MODEL = Path(__file__).parent / "format-1/nuclei"
"""Trained on `draw_nuclei`."""
GREY = {"mean_rgb": (0.5, 0.5, 0.5), "std_rgb": (0.5, 0.5, 0.5)}
# Sixteen times fewer tiles than the default, for tests in which the pixels do not matter.
COARSE = {"encoder": "resnet18", "mpp": 2.0}
# One fit a fold in place of six, for tests in which tuning does not matter.
ONE_FIT = {"inner_folds": 1, "damp": 0}


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def tiny_encoder(name="tiny"):
    """A random network of one layer, for tests in which the features need not mean anything."""
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(2)
    network = torch.nn.Sequential(*layers, torch.nn.Flatten())
    return coverslip.register_encoder(name, network, input_px=32, mpp=1.0, **GREY)


def features_of(folder):
    paths = sorted(folder.glob("features/*/*.h5"))
    return {path.name: coverslip.read_features(path).features.tobytes() for path in paths}


def stained(height, width, seed=0):
    """A pink and purple texture, with enough grain to be in focus."""
    rng = np.random.default_rng(seed)
    coarse = rng.random((height // 12 + 2, width // 12 + 2, 1))
    mix = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)[..., None]
    grain = rng.integers(-14, 15, (height // 2 + 1, width // 2 + 1, 1)).repeat(2, 0).repeat(2, 1)
    colour = mix * [225, 140, 190] + (1 - mix) * [130, 70, 160]
    return (colour + grain[:height, :width]).astype(np.uint8)


def write_tiff(path, rgb, mpp=0.5, factors=(1,), tile=256, compression="jpeg", unit="cm", **more):
    """A generic tiled pyramid. With `mpp` None it states no scale."""
    path.parent.mkdir(parents=True, exist_ok=True)
    microns, name = {"cm": (1e4, "CENTIMETER"), "inch": (25400, "INCH")}[unit]
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            height, width = rgb.shape[0] // factor, rgb.shape[1] // factor
            whole = rgb[: height * factor, : width * factor]
            scale = (
                {"resolution": (microns / mpp / factor,) * 2, "resolutionunit": name} if mpp else {}
            )
            tiff.write(
                cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA),
                tile=(tile, tile) if tile else None,
                compression=compression,
                subfiletype=int(factor > 1),
                metadata=None,
                **scale,
                **more,
            )
    return path


def damage_tiles(path, indices):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        places = [(page.dataoffsets[i], page.databytecounts[i]) for i in indices]
    with path.open("rb+") as file:
        for offset, size in places:
            file.seek(offset + size // 2)
            file.write(b"\xff\xd9" + bytes(size // 4))


def all_tiles(path, **options):
    batches = list(coverslip.read_tiles(path, **options))
    return np.concatenate([b.pixels for b in batches]), np.concatenate([b.coords for b in batches])


def openslide_tiles(path, coords, side):
    with openslide.OpenSlide(path) as slide:
        regions = [slide.read_region(xy, 0, (side, side)) for xy in coords.tolist()]
    white = Image.new("RGBA", (side, side), "white")
    return np.stack([Image.alpha_composite(white, region).convert("RGB") for region in regions])


def write_bags(folder, bags):
    for name, bag in bags.items():
        path = folder / f"{name}.h5"
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            file["features"] = bag
    return folder


def bag_cohort(folder, patients=30, slides=1, signal=3.0, seed=0):
    """Feature files in which three tiles of each positive slide are shifted. Returns the table."""
    rng, bags, rows = np.random.default_rng(seed), {}, []
    for patient in range(patients):
        for slide in range(slides):
            bag = rng.normal(size=(rng.integers(8, 20), 12)).astype(np.float32)
            bag[:3, :4] += signal * (patient % 2)
            bags[name := f"s{patient:03d}_{slide}"] = bag
            rows.append((name, f"p{patient:03d}", ("no", "yes")[patient % 2], patient // 2 % 3))
    write_bags(folder, bags)
    return pd.DataFrame(rows, columns=["slide", "patient", "label", "fold"])


def stored_vectors(folder):
    samples = find_samples([folder], Ledger()).samples
    return open_feature_files(samples.values(), Ledger()).vectors


def auroc(result, model, split="cv"):
    return metric(result, "auroc", model, split)


def reasons(result):
    return dict(zip(result.excluded["sample"], result.excluded["reason"], strict=True))


def outcome_cohort(folder, patients=90, seed=0, prefix="p"):
    """Bags in which a hidden severity shifts every tile, and an outcome of each kind from it."""
    rng = np.random.default_rng(seed)
    severity, names = rng.normal(size=patients), [f"{prefix}{n:03d}" for n in range(patients)]
    bags = [rng.normal(size=(rng.integers(1, 9), 8)).astype(np.float32) for _ in names]
    write_bags(
        folder,
        {n: bag + s * (np.arange(8) < 3) for n, bag, s in zip(names, bags, severity, strict=True)},
    )
    death, loss = (
        400 * np.exp(0.4 * rng.normal(size=patients) - severity),
        rng.exponential(1500, patients),
    )
    return pd.DataFrame(
        {
            "patient": names,
            "days": np.minimum(death, loss).round(),
            "dead": (death < loss) * 1,
            "label": np.where(severity > 0, "yes", "no"),
            "grade": np.array(["low", "mid", "high"])[np.digitize(severity, [-0.5, 0.5])],
            "score": 50 + 10 * severity,
            "noise": rng.normal(size=patients),
            "site": rng.choice(["A", "B", "C"], patients),
            "fold": np.arange(patients) % 3,
        }
    )


def metric(result, name, model, split="cv"):
    rows = result.metrics.query("metric == @name and model == @model and split == @split")
    return rows["value"].item()


def graded_cohort(folder, widths=(("wide", 24),), patients=30, each=6, seed=0):
    """A file of vectors for each encoder, of which the first is the best. Returns the table."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), each)
    grade = rng.choice(4, len(patient), p=[0.4, 0.25, 0.2, 0.15])
    names = [f"x{number:04d}" for number in range(len(patient))]
    folder.mkdir(parents=True, exist_ok=True)
    for place, (encoder, width) in enumerate(widths):
        vectors = (
            rng.normal(size=(len(patient), width)) + rng.normal(0, 0.3, (patients, width))[patient]
        )
        vectors[:, :4] += grade[:, None] / (1 + 5 * place)
        with h5py.File(folder / f"{encoder}.h5", "w") as file:
            file["features"] = vectors.astype(np.float32)
            file["ids"] = np.array(names, h5py.string_dtype())
    return pd.DataFrame(
        {"patch": names, "patient": [f"p{p}" for p in patient], "grade": grade, "fold": patient % 3}
    )


@contextmanager
def open_viewer(browser, folder, **options):
    """A page whose `shot` gives the map's pixels. It must not complain, nor ask another host."""
    with coverslip.view(folder, **options) as viewer:
        page, trouble = browser.new_page(viewport={"width": 1320, "height": 760}), []
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda r: r.url.startswith(viewer.url) or trouble.append(r.url))

        def shot():
            settled = "Object.values(state.layers).every(layer => !layer?.isLoading?.())"
            while not page.evaluate(settled):
                page.wait_for_timeout(20)
            picture = Image.open(io.BytesIO(page.locator("#map").screenshot()))
            return np.asarray(picture.convert("RGB")).astype(int)

        page.shot = shot
        page.goto(viewer.url)
        page.wait_for_selector(".slide img")
        yield page
        page.close()
    assert not trouble


NUCLEI = {"epithelial": ((9, 7), (110, 60, 150)), "lymphocyte": ((4, 4), (30, 20, 80))}
NUCLEI["eosinophil"] = (5, 5), (220, 50, 40)


def draw_nuclei(shape, xy, kinds, seed=0):
    """Synthetic: RGB, instances and classes, with an ellipse of its class's look at each place."""
    rng, looks = np.random.default_rng(seed), list(NUCLEI.values())
    instances = np.zeros(shape, np.int32)
    for number, (centre, kind) in enumerate(zip(xy.tolist(), kinds, strict=True), 1):
        box = (
            np.subtract(centre, 0.5).tolist(),
            [2 * axis for axis in looks[kind][0]],
            180 * rng.random(),
        )
        cv2.ellipse(instances, box, number, -1)
    classes = np.r_[0, np.add(kinds, 1)][instances]
    colours = np.array([(230, 175, 205), *(colour for _, colour in looks)])
    rgb = colours[classes] + rng.integers(-12, 13, (*shape, 1))
    return rgb.clip(0, 255).astype(np.uint8), instances, classes


def lattice(height, width, spacing, rng):
    """Jittered places whose nuclei do not overlap."""
    rows, columns = (
        np.arange(spacing / 2, side - spacing / 2, spacing) for side in (height, width)
    )
    places = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
    return places + rng.uniform(-1, 1, places.shape) * (spacing - 20) / 2


def nuclei_slide(path, seed=0):
    """Synthetic, 600 px a side. It returns the nuclei's centres."""
    rng = np.random.default_rng(seed)
    xy = lattice(600, 600, 24, rng)
    write_tiff(path, draw_nuclei((600, 600), xy, rng.integers(0, 3, len(xy)), seed)[0])
    return xy


def write_regions(path, shapes):
    """`shapes` are by class."""
    features = [
        {"geometry": mapping(geometry), "properties": {"classification": {"name": name}}}
        for name, geometry in shapes.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(features))
    return path


class Colours(torch.nn.Module):
    def forward(self, images):
        return torch.cat([images.mean(dim=(2, 3)), images.std(dim=(2, 3))], dim=1)
