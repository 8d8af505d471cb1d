"""From synthetic images and slides to a model, its nuclei, and a hazard ratio."""

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import timm
import torch
from builders import NUCLEI, cli, draw_nuclei, lattice, open_viewer, write_regions, write_tiff
from PIL import Image
from shapely.geometry import shape

import coverslip
from coverslip.cells.metrics import pair_centres

QUICK = {"views": 1, "tissue": "all"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("nuclei"), np.random.default_rng(0)
    for number in range(8):
        xy = lattice(256, 256, 24, rng)
        rgb, instances, classes = draw_nuclei((256, 256), xy, rng.integers(0, 3, len(xy)), number)
        planes = {
            "images": rgb,
            "instances": instances.astype(np.uint16),
            "classes": classes.astype(np.uint8),
        }
        for name, plane in planes.items():
            (folder / name).mkdir(exist_ok=True)
            Image.fromarray(plane).save(folder / f"{name}/{number}.png")
    index = pd.DataFrame({"name": range(8), "split": ["train"] * 6 + ["test"] * 2, "mpp": 0.5})
    index.assign(nuclei=0, **dict.fromkeys(NUCLEI, 0)).to_csv(folder / "index.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def model(dataset):
    options = {
        "encoder": "test_resnet",
        "from_scratch": True,
        "steps": 130,
        "rate": 0.02,
        "views": 1,
    }
    return coverslip.train_cells(dataset, batch_size=4, out=dataset / "model", **options).out


def test_a_trained_model_scores_on_images_that_it_has_not_seen(dataset, model, tmp_path):
    done = cli("cells", "evaluate", dataset, "--model", model, "--out", tmp_path / "o")
    values = pd.read_csv(tmp_path / "o/metrics.csv").set_index(["class", "metric"])["value"]
    assert done.exit_code == 0 and values["all", "nuclei"] == 200
    assert values["all", "detection_f1"] > 0.95 and values["eosinophil", "f1"] > 0.9
    assert len(json.loads((model / "nuclei.json").read_text())["seen"]) == 6
    unsplit = shutil.copytree(dataset, tmp_path / "unsplit", ignore=shutil.ignore_patterns("*.csv"))
    options = {"image_mpp": 0.5, "classes": list(NUCLEI), "views": 1, "out": tmp_path / "o"}
    assert len(coverslip.evaluate_cells(unsplit, model=model, **options).excluded) == 6


@pytest.mark.parametrize("zoom", [1, 2, 1.3])
def test_nuclei_land_on_the_slide_at_any_scale(model, tmp_path, zoom):
    rng = np.random.default_rng(1)
    xy = lattice(1100, 600, 24, rng)
    kinds = rng.integers(0, 3, len(xy))
    rgb = cv2.resize(draw_nuclei((1100, 600), xy, kinds)[0], None, fx=zoom, fy=zoom)
    write_tiff(tmp_path / "slides/s.tiff", rgb, 0.5 / zoom, compression="zlib")
    coverslip.detect_cells(tmp_path / "slides", model=model, out=tmp_path / "o", **QUICK)
    cells = pd.read_parquet(tmp_path / "o/s.parquet")
    true, found = pair_centres(xy * zoom, cells[["x", "y"]].to_numpy(), 2 * zoom)
    assert len(true) > 0.98 * max(len(xy), len(cells))
    assert np.abs((cells[["x", "y"]].to_numpy()[found] / zoom - xy[true]).mean(axis=0)).max() < 0.4
    assert np.mean(cells["class"].to_numpy()[found] == np.array(list(NUCLEI))[kinds[true]]) > 0.95
    assert cells.query("`class` == 'epithelial'")["area_um2"].median() == pytest.approx(55, rel=0.2)
    assert (
        shapely.contains_xy(shapely.from_wkb(cells["outline"]), cells["x"], cells["y"]).mean()
        > 0.99
    )


def test_reruns_exports_and_the_viewer(browser, model, tmp_path):
    rng = np.random.default_rng(2)
    xy = lattice(1100, 1100, 60, rng)
    write_tiff(tmp_path / "slides/a.tiff", draw_nuclei((1100, 1100), xy, [2] * len(xy))[0])
    (tmp_path / "slides/broken.svs").write_bytes(b"no slide")
    command = (
        "cells",
        "detect",
        tmp_path / "slides",
        "--model",
        model,
        "--tissue",
        "all",
        "--views",
        1,
    )
    out = tmp_path / "o"
    assert cli(*command, "--out", out).exit_code == 1
    assert "Keeping the nuclei of 1 slide" in cli(*command, "--out", out).stderr
    cli(*command, "--workers", 1, "--out", tmp_path / "again")
    assert (out / "a.parquet").read_bytes() == (tmp_path / "again/a.parquet").read_bytes()

    cells = pd.read_parquet(out / "a.parquet")
    assert cli("export", out, "--format", "qupath", "--out", tmp_path / "q").exit_code == 0
    features = json.loads((tmp_path / "q/nuclei/a.geojson").read_text())["features"]
    centres = [shape(feature["geometry"]).centroid.coords[0] for feature in features]
    assert np.abs(centres - cells[["x", "y"]].to_numpy()).max() < 1

    x, y = cells.query("`class` == 'eosinophil'").iloc[len(cells) // 2][["x", "y"]]
    with open_viewer(browser, out) as page:
        assert "eosinophil" in page.inner_text("#legend")
        for level in (14, 12):  # outlines, and then dots
            page.evaluate(f"void map.setView(point({x}, {y}), {level}, {{animate: false}})")
            page.fill("#opacity", "0")
            plain = page.shot()
            page.fill("#opacity", "1")
            reach = 2 ** (level - 10)
            drawn = (page.shot() != plain).any(axis=2)[380 - reach :, 400 - reach :][
                : 2 * reach, : 2 * reach
            ]
            assert np.argwhere(drawn).mean(axis=0) + 0.5 == pytest.approx([reach, reach], abs=1.2)


def test_srmas_layout_maps_a_slide(phantom, tmp_path):
    network, nn = timm.create_model("resnet18"), torch.nn
    network.fc = nn.Sequential(
        nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 128), nn.Linear(128, 9)
    )
    network.fc[3].bias.data[8] = 99
    state = {f"encoder_q.{key}": value for key, value in network.state_dict().items()}
    torch.save({"model_state_dict": state}, tmp_path / "srma.pth")
    slide = next((phantom / "slides").iterdir())
    (row,) = coverslip.predict(
        tmp_path / "srma.pth", slide, out=tmp_path / "o"
    ).predictions.itertuples()
    assert row.share_TUM == 1 and row.area_mm2 == pytest.approx(row.tiles * 0.112**2)


def test_a_planted_effect_at_the_front_is_found_from_slides_to_ratio(model, tmp_path):
    rng, size, rows = np.random.default_rng(3), 64, []
    for number, (front, centre) in enumerate(rng.uniform(0.02, 0.45, (size, 2))):
        xy = lattice(496, 744, 22, rng)
        share = np.select([xy[:, 0] < 320, xy[:, 0] < 620], [centre, front], 0.0)
        kinds = np.where(rng.random(len(xy)) < share, 2, rng.random(len(xy)) < 0.1)
        write_tiff(
            tmp_path / f"slides/s{number}.tiff", draw_nuclei((496, 744), xy, kinds, number)[0]
        )
        shapes = {"Tumour": shapely.box(0, 0, 620, 496), "Stroma": shapely.box(620, -300, 999, 800)}
        write_regions(tmp_path / f"outlines/s{number}.geojson", shapes)
        months = rng.exponential(3 * np.exp(10 * front))
        rows.append((f"s{number}", f"p{number}", min(months, 99), months < 99, 50 + number % 17))
    table = pd.DataFrame(rows, columns=["slide", "patient", "recurrence_months", "recurred", "age"])
    extras = {"centre": rng.choice(["a", "b"], size), "msi": rng.choice(["yes", "no"], size)}
    table.assign(stage=rng.choice(["II", "III"], size), **extras).to_csv(tmp_path / "cohort.csv")
    text = (study := coverslip.init("cells", tmp_path)).read_text()
    for old, new in {
        text[text.index("[regions]") : text.index("[detect]")]: "",
        '"lizard_convnextv2_large"': f'"{model}"',
        "views = 4": 'views = 1\ntissue = "all"',
        "front_um = 500": "front_um = 150",
        "# regions": "regions",
        'front_50um", "iel_whole_12um"': 'front_20um", "eosinophil_centre_20um"',
    }.items():
        text = text.replace(old, new)
    for right, wrong in (("recurrence_", "relapse_"), ("eosinophil_front", "neutrophil_front")):
        study.write_text(text.replace(right, wrong))
        assert f"no column '{wrong}" in cli("run", study).stderr
    assert not (tmp_path / "results").exists()
    study.write_text(text)
    done = cli("run", study)
    assert done.exit_code == 0, done.stderr
    ratios = pd.read_csv(tmp_path / "results/outcomes/cox.csv").query("model == 'multivariable'")
    front, centre = list(ratios.itertuples())[:2]
    print(ratios[["term", "unit", "hr", "ci_low", "ci_high"]])
    # The planted ratio is exp(-10 × 0.124) = 0.29 for one SD.
    assert front.ci_low < 0.29 < front.ci_high < 0.8 and centre.ci_low < 1 < centre.ci_high
    assert (tmp_path / "results/outcomes/figures/forest-multivariable.svg").exists()
    assert len(list((tmp_path / "results/score/borders").glob("*.jpg"))) == size
