"""Attention and evidence: what they sum to, what they find, and where they land."""

import json
import shutil

import h5py
import numpy as np
import openslide
import pandas as pd
import pytest
import shapely
import torch
from builders import GREY, ONE_FIT, cli, open_viewer, outcome_cohort, stained, write_tiff
from PIL import Image
from scipy import ndimage
from scipy.special import logit
from shapely.geometry import shape
from sklearn.metrics import roc_auc_score

import coverslip
from coverslip.explain.atlas import Atlas

TASKS = {
    "label": (
        {"target": "label"},
        "evidence",
        [
            "abmil",
            "clam-sb",
            "clam-mb",
            "transmil",
            "dsmil",
            "mean",
            "max",
            "logistic",
            "knn",
            "linear",
            "mlp",
        ],
    ),
    "grade": (
        {"target": "grade", "order": "low,mid,high"},
        "evidence_high",
        ["abmil+ordinal", "logistic"],
    ),
    "score": ({"target": "score", "regression": True}, "evidence", ["abmil", "ridge"]),
    "survival": ({"time": "days", "event": "dead", "loss": "nll"}, "evidence", ["abmil", "cox"]),
}


@pytest.mark.parametrize("task", TASKS)
def test_evidence_has_the_right_sign_for_every_model_and_task(tmp_path, task):
    table, (options, column, models) = outcome_cohort(tmp_path / "bags"), TASKS[task]
    severity = {}
    for path in sorted((tmp_path / "bags").iterdir()):
        with h5py.File(path, "a") as file:
            severity[path.stem] = file["features"][:, :3].mean(axis=1)
            file["coords"] = np.c_[np.arange(len(file["features"])), [0] * len(file["features"])]
    options = options | ONE_FIT | {"split": "fold", "model": models, "epochs": 25}
    result = coverslip.run(tmp_path / "bags", table, out=tmp_path / "o", **options)
    for model, rows in result.predictions.groupby("model"):
        folder = result.out / f"heatmaps/{task}/features-{model.replace('+', '-')}"
        maps = [pd.read_csv(folder / f"{sample}.csv")[column] for sample in rows["sample"]]
        evidence, truth = (
            np.concatenate(maps),
            np.concatenate([severity[s] for s in rows["sample"]]),
        )
        assert np.corrcoef(evidence, truth)[0, 1] > 0.55, model
        assert evidence[truth < -1].mean() < 0 < evidence[truth > 1].mean(), model
        if task == "label" and model in ("abmil", "clam-sb", "mean", "logistic", "linear"):
            # A slide's mean evidence is its log-odds, less that of the training patients.
            shares = [(table["label"][table["fold"] != f] == "yes").mean() for f in rows["fold"]]
            odds = logit(rows["prob_yes"]) - logit(shares)
            assert np.allclose([own.mean() for own in maps], odds, atol=2e-3), model


@pytest.mark.parametrize("model", ["abmil", "logistic"])
def test_the_demo_finds_the_planted_aggregates_and_negative_slides_are_cold(demo, model):
    planted = pd.read_csv(demo / "phantom/aggregates.csv")
    reported = pd.read_csv(demo / "annotations.csv").query(
        "model == @model and layer == 'evidence'"
    )
    reported, folder = reported.set_index("sample"), demo / f"heatmaps/tls/resnet18-{model}"
    maps = {path.stem: pd.read_csv(path) for path in folder.glob("*.csv")}
    layer = next(own for own in Atlas.read(demo).maps if own.model == model).layers[-1]
    heat = {True: [], False: []}
    for slide, tiles in maps.items():
        own, red = planted[planted["slide"] == slide], layer.colours(tiles["evidence"].to_numpy())
        heat[len(own) > 0].append((red[:, 3] * (tiles["evidence"] > 0)).max() / 255)
        if len(own):
            y, x = np.ogrid[:2048, :2560]
            mask = np.any([np.hypot(x - r.x, y - r.y) < r.radius_px for r in own.itertuples()], 0)
            share = np.array([mask[r.y :, r.x :][:256, :256].mean() for r in tiles.itertuples()])
            plain = (share >= 0.5) | (share == 0)
            if share.max() >= 0.5:
                expected = roc_auc_score(share[plain] > 0, tiles["evidence"][plain])
                assert reported.loc[slide, "auroc"] == pytest.approx(expected, abs=0.02)
    overall = reported.loc["(all)"]
    print(model, overall.to_dict(), {side: np.median(own) for side, own in heat.items()})
    assert min(overall["auroc"], overall["pooled_auroc"]) >= 0.9 and overall["slides"] >= 15
    assert np.median(heat[False]) < 0.35 < 0.75 < np.median(heat[True])


def test_a_negative_slide_stays_cold_when_it_is_predicted_alone(demo, tmp_path):
    slide, store = demo / "phantom/slides/synthetic-02-a.svs", demo / "features"
    shutil.copytree(store, tmp_path / "features")
    coverslip.predict(demo, slide, model="abmil", out=tmp_path / "o", store=tmp_path / "features")
    (alone,) = Atlas.read(tmp_path / "o").maps
    assert alone.layers == next(m for m in Atlas.read(demo).maps if m.model == "abmil").layers
    evidence = alone.read(tmp_path / "o", slide.stem)["evidence"].to_numpy()
    assert alone.layers[-1].colours(evidence.clip(0))[:, 3].max() < 0.35 * 255


class Darkness(torch.nn.Module):
    def forward(self, images):
        return images.mean(dim=(2, 3))


def centre_of(mask):
    return np.argwhere(mask).mean(axis=0)[::-1] + 0.5


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_marker_in_the_far_corner_lands_in_every_map(browser, tmp_path, zoom):
    span, names = 128 * zoom, [f"s{number}" for number in range(6)]
    corner = np.array([17, 9]) * span
    for number, name in enumerate(names):
        pixels = stained(10 * span + 37, 18 * span + 21, number)
        if number % 2:
            pixels[corner[1] :, corner[0] :][:span, :span] //= 2
        write_tiff(tmp_path / f"slides/{name}.tiff", pixels, 0.5 / zoom, (1, 3, 9))
    encoder = coverslip.register_encoder("darkness", Darkness(), input_px=128, tile_px=128, **GREY)
    table = pd.DataFrame({"patient": names, "marked": [0, 1] * 3})
    options = {"encoder": encoder, "model": "logistic", "folds": 3, "tissue": "all"}
    out = coverslip.run(
        tmp_path / "slides", table, target="marked", out=tmp_path / "o", **options
    ).out
    middle, folder = corner + span / 2, "marked/darkness-logistic"

    tiles = pd.read_csv(out / f"heatmaps/{folder}/s1.csv")
    assert tiles.loc[tiles["evidence"].idxmax(), ["x", "y"]].tolist() == corner.tolist()
    picture = np.asarray(Image.open(out / f"heatmaps/{folder}/s1.evidence.jpg")).astype(int)
    with h5py.File(next(out.rglob("s1.h5"))) as file:
        step = file["preview"].attrs["box0_px"][2] / picture.shape[1]
    assert centre_of(picture[..., 0] - picture[..., 1] > 80) == pytest.approx(middle / step, abs=1)

    for format in ("qupath", "tiff"):
        assert cli("export", out, "--format", format, "--out", tmp_path / format).exit_code == 0
    features = json.loads((tmp_path / f"qupath/{folder}/s1.geojson").read_text())["features"]
    hottest = max(features, key=lambda own: own["properties"]["measurements"]["evidence"])
    assert shape(hottest["geometry"]).equals(shapely.box(*corner, *(corner + span)))
    with openslide.OpenSlide(tmp_path / f"tiff/{folder}/s1.evidence.tiff") as tiff:
        step = float(tiff.properties["openslide.mpp-x"]) / (0.5 / zoom)
        rgba = np.asarray(tiff.read_region((0, 0), 0, tiff.dimensions))
    hot = (rgba[..., 3] > 200) & (rgba[..., 0] > 200)
    assert centre_of(hot) * step == pytest.approx(middle, abs=1)

    with open_viewer(browser, out) as page:
        page.click("#slides button:has-text('s1')")
        page.wait_for_selector(f"#top img[src*='/{corner[0]}/{corner[1]}/']")
        for level in (14, 13, 12):  # the file's levels are 1, 3 and 9
            page.evaluate(
                f"void map.setView(point({middle[0]}, {middle[1]}), {level}, {{animate: false}})"
            )
            page.fill("#opacity", "0")
            slide = page.shot()
            page.fill("#opacity", "1")
            heat, screen = page.shot(), np.divide(slide.shape[1::-1], 2)
            near = np.zeros(slide.shape[:2], bool)
            near[40:-40, 60:-60] = True  # clear of the controls
            dark = ndimage.binary_opening(near & (slide[..., 2] < 112), np.ones((5, 5)))
            red = near & (heat[..., 0] - heat[..., 2] > 150)
            assert dark.sum() == pytest.approx((span / 2 ** (14 - level)) ** 2, rel=0.1)
            assert centre_of(dark) == pytest.approx(screen, abs=1)
            assert centre_of(red) == pytest.approx(screen, abs=1)
