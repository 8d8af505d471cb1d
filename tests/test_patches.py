"""Patches labelled by their paths or cut from outlines, and a patch model's map of a slide."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from builders import cli, openslide_tiles, stained, tiny_encoder, write_regions
from PIL import Image
from shapely.geometry import shape

import coverslip
from coverslip.slides.labelled_tiles import label_tiles, tile_boxes


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for number in range(12):
        path = root / ("Tumour", "normal")[number % 2] / f"P{number // 2}_{number}_x.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(stained(32, 32, number)).save(path)
    Image.fromarray(stained(32, 32, 99)).save(root / "stray.png")
    return root


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (None, {"layout": "{kind}/{patient}_*.png", "target": "kind"}),
        ("files", {"target": "folder"}),
        ("patients", {"layout": "{kind}/{patient}_*", "target": "kind", "where": "age>1"}),
    ],
)
def test_labels_come_from_paths(folders, table, options):
    names = sorted(path.name for path in folders.glob("*/*"))
    tables = {
        "files": pd.DataFrame({"image": names, "patient": [name[:2] for name in names]}),
        "patients": pd.DataFrame({"patient": [f"P{n}" for n in range(6)], "age": 50}),
    }
    found = coverslip.check(folders, tables.get(table), folds=3, **options)
    assert found.classes.to_numpy()[:, 1:].tolist() == [["normal", 6, 6], ["Tumour", 6, 6]]
    assert all(f"/{row.patient}_" in row.sample for row in found.files.itertuples())
    assert list(found.excluded["sample"]) == ["stray"] and not found.problems


def test_folders_name_no_patient_unless_the_user_says_so(folders):
    with pytest.raises(coverslip.CoverslipError, match="--patient 'file' if every row"):
        coverslip.check(folders, target="folder")
    assert coverslip.check(folders, target="folder", patient="file").files["patient"].is_unique
    with pytest.raises(coverslip.CoverslipError, match="no path fits"):
        coverslip.check(folders, target="a", layout="{a}-{patient}")


def test_a_nested_outline_wins_and_a_border_has_no_label():
    boxes = tile_boxes(np.c_[np.arange(0, 700, 100), np.zeros(7, int)], 100)
    areas = {
        "tumour": shapely.box(0, 0, 450, 100),
        "necrosis": shapely.box(100, 0, 200, 100),
        "stroma": shapely.box(300, 0, 690, 100),
    }
    assert list(label_tiles(boxes, areas)) == [
        "tumour",
        "necrosis",
        "tumour",
        "",
        "",
        "stroma",
        "stroma",
    ]


def test_outlines_become_patches_a_model_and_a_map(phantom, tmp_path):
    planted = pd.read_csv(phantom / "aggregates.csv")
    discs = {
        slide: shapely.union_all(
            [shapely.Point(r.x, r.y).buffer(r.radius_px) for r in rows.itertuples()]
        )
        for slide, rows in planted.groupby("slide")
    }
    *taught, new = discs
    for slide in taught:
        areas = {"Lymphoid": discs[slide], "other": shapely.box(0, 0, 2304, 1792)}
        write_regions(tmp_path / f"outlines/{slide}.geojson", areas)
    table = pd.read_csv(phantom / "cohort.csv").query("slide in @taught")
    table.to_csv(tmp_path / "cohort.csv", index=False)
    flags = "--keep-regions", tmp_path / "outlines", "--tile-px", 128, "--per-class", 12
    done = cli(
        "patches", phantom / "slides", tmp_path / "cohort.csv", *flags, "--out", tmp_path / "cut"
    )
    assert done.exit_code == 0, done.stderr
    labels = pd.read_csv(tmp_path / "cut/labels.csv")
    assert labels.groupby(["slide", "label"]).size().max() == 12 and set(labels["tls"]) == {
        "present"
    }
    for row in labels.itertuples():
        inside = discs[row.slide].contains(shapely.Point(row.x + 64, row.y + 64))
        assert inside == (row.label == "Lymphoid")
    expected = openslide_tiles(phantom / f"slides/{row.slide}.svs", np.array([[row.x, row.y]]), 128)
    assert np.array_equal(Image.open(tmp_path / "cut" / row.patch), expected[0])

    options = {"target": "label", "encoder": "resnet18", "model": "logistic", "folds": 3}
    model = coverslip.run(
        tmp_path / "cut", tmp_path / "cut/labels.csv", out=tmp_path / "m", **options
    )
    slide = phantom / f"slides/{new}.svs"
    (row,) = coverslip.predict(model.out, slide, out=tmp_path / "maps").predictions.itertuples()
    outlines = json.loads((tmp_path / f"maps/maps/label/{new}.geojson").read_text())["features"]
    found = {f["properties"]["classification"]["name"]: shape(f["geometry"]) for f in outlines}
    assert (found["Lymphoid"] & discs[new]).area / (found["Lymphoid"] | discs[new]).area > 0.5
    assert found["Lymphoid"].area * 0.25e-6 == pytest.approx(row.share_Lymphoid * row.area_mm2)

    # Patches from elsewhere have no scale, and none is guessed.
    shutil.copytree(tmp_path / "cut/images", tmp_path / "plain/images")
    coverslip.run(tmp_path / "plain", labels, out=model.out, **options)
    with pytest.raises(coverslip.CoverslipError, match="give --mpp"):
        coverslip.predict(model.out, slide, out=tmp_path / "maps")


def test_a_class_map_normalises_each_tile_as_its_model_did_each_patch(phantom, tmp_path):
    slide, rows = phantom / "slides/synthetic-01-a.svs", []
    (tmp_path / "cut").mkdir()
    for batch in coverslip.read_tiles(slide):
        for pixels, (x, y) in zip(batch.pixels, batch.coords, strict=True):
            Image.fromarray(pixels).save(tmp_path / f"cut/{x}_{y}.png")
            rows.append((f"{x}_{y}", x, y, int(x > 1000)))
    table = pd.DataFrame(rows, columns=["patient", "x", "y", "right"])
    options = {"encoder": tiny_encoder(), "stain": "reinhard", "mpp": 0.5, "model": "logistic"}
    run = coverslip.run(tmp_path / "cut", table, target="right", out=tmp_path / "m", **options)
    alone = coverslip.predict(run.out, tmp_path / "cut", out=tmp_path / "p").predictions
    coverslip.predict(run.out, slide, out=tmp_path / "maps")
    mapped = table.merge(pd.read_csv(tmp_path / f"maps/maps/right/{slide.stem}.csv"))
    expected = alone.set_index("sample")["prob_1"][mapped["patient"]]
    assert len(mapped) > 20 and mapped["prob_1"].tolist() == pytest.approx(list(expected), abs=1e-4)


def test_the_grading_preset_runs_on_real_patches(data, tmp_path):
    table = pd.read_csv(data / "patches/idc/labels.csv").groupby("label").head(120)
    (tmp_path / "patches").symlink_to(data / "patches/idc")
    options = {"target": "label", "order": "non_idc,idc", "patient": "patient_id"}
    result = coverslip.run(
        coverslip.init("grading", tmp_path), table, encoder="resnet18", **options
    )
    aurocs = result.metrics.query("metric == 'auroc'").set_index("model")["value"]
    assert list(aurocs.index) == ["logistic", "knn", "linear", "mlp"] and aurocs.min() > 0.7
