"""Immune scores against a count of every pair, the border, and other tools' cells."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from builders import write_regions
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from shapely.geometry import mapping, shape

import coverslip
from coverslip.cells import scores
from coverslip.cells.files import find_cell_files, read_cells
from coverslip.cells.regions import invasive_border
from coverslip.ledger import Ledger


def brute_force(xy, classes, tumour, front, name, radius):
    own = xy[(classes == name) & ~tumour]
    near = np.vstack([cdist(part, xy[tumour]) <= radius for part in np.array_split(own, 20)])
    at_front, in_centre = near[:, front].any(axis=1), near[:, ~front].any(axis=1)
    return {
        "whole": near.any(axis=1).sum(),
        "front": at_front.sum(),
        "centre": (in_centre & ~at_front).sum(),
    }


@given(seed=st.integers(0, 10**6), radius=st.sampled_from([5.0, 20.0, 100.0]))
def test_counts_are_those_of_every_pair(seed, radius):
    rng = np.random.default_rng(seed)
    xy, classes = rng.integers(0, 150, (300, 2)) * 1.0, rng.choice(["t", "a", "b"], 300)
    line = shapely.LineString(rng.integers(0, 150, (3, 2)))
    front = scores.near_lines(xy[classes == "t"], line, 25)
    assert np.array_equal(front, shapely.distance(line, shapely.points(xy[classes == "t"])) <= 25)
    field = scores.Field(xy, pd.Categorical(classes), classes == "t", front)
    for region, name, _, count, _ in scores.score_field(field, ["b", "a"], [radius, 7.0], 50)[0][
        :6
    ]:
        assert count == brute_force(xy, classes, field.tumour, front, name, radius)[region]


def test_real_nuclei_at_an_assumed_scale(data, tmp_path):
    folder, mpp = data / "annotations/model_cervix", 0.25
    nuclei = folder / "cervix_biopsy_nuclei.parquet"
    with pytest.raises(coverslip.CoverslipError, match="states no scale"):
        coverslip.score_cells(nuclei, out=tmp_path)
    regions = {"regions": folder / "cervix_biopsy_tissue.parquet", "tumour_region": "cin"}
    options = {"slide_mpp": mpp, "radius_um": "20,100", "front_um": 60, "out": tmp_path}
    result = coverslip.score_cells(nuclei, **regions, **options)
    table = pd.read_parquet(nuclei)
    xy = shapely.get_coordinates(shapely.centroid(shapely.from_wkb(table["geometry"]))) * mpp
    classes = table["class_name"].to_numpy(str)
    (border,) = json.loads(next(tmp_path.glob("borders/*.geojson")).read_text())["features"]
    tumour = classes == "neoplastic"
    front = (
        shapely.distance(shape(border["geometry"]), shapely.points(xy[tumour] / mpp)) * mpp <= 60
    )
    assert result.slides["cells"].item() == 19_197 and 0.2 < front.mean() < 0.8
    for (name, radius), rows in result.scores.groupby(["cell_class", "radius_um"]):
        expected = brute_force(xy, classes, tumour, front, name, radius)
        assert dict(zip(rows["region"], rows["count"], strict=True)) == expected
        assert list(rows["tumour_cells"]) == [tumour.sum(), front.sum(), (~front).sum()]


def test_the_border_faces_stroma_and_not_glass_lumen_or_inner_stroma():
    island, lumen = shapely.box(900, 400, 1300, 700), shapely.box(200, 200, 600, 600)
    tumour = shapely.box(0, 0, 2000, 1000) - island - lumen
    border = invasive_border(tumour, shapely.box(-500, 1000, 2500, 2000) | island)
    assert shapely.hausdorff_distance(border, shapely.LineString([(0, 1000), (2000, 1000)])) < 80
    assert invasive_border(tumour, island).is_empty


def test_lone_lymphocytes_in_the_epithelium_and_aggregates():
    tumour = np.c_[np.arange(0, 1000, 100), np.zeros(10)]
    # Alone; two together; beside stroma; nearer another cell; too far.
    lymphocytes = np.array([[0, 8], [100, 8], [105, 8], [200, 8], [300, 8], [400, 13]])
    xy = np.vstack([tumour, lymphocytes, [[200, 26], [300, 12]]])
    classes = np.repeat(["t", "l", "connective", "plasma"], [10, 6, 1, 1])
    field = scores.Field(xy, pd.Categorical(classes), classes == "t", None)
    assert scores.intraepithelial(field, classes == "l", classes == "connective") == 1
    chains = [np.c_[12.0 * np.arange(n), np.full(n, n)] for n in (500, 600, 4999, 5100)]
    assert scores.aggregates(np.vstack(chains)) == {"lymphoid_aggregates": 2, "lymph_nodes": 1}


def test_scattered_cells_are_even_and_gathered_ones_are_not():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 3000, (30_000, 2))
    classes = rng.choice(["t", "even", "gathered"], len(xy), p=[0.9, 0.05, 0.05])
    xy[classes == "gathered", 0] /= 2
    field = scores.Field(xy, pd.Categorical(classes), classes == "t", None)
    even, gathered = scores.score_field(field, ["even", "gathered"], [50], 500)[1]
    assert even[2] == 36 and even[3] < 0.1 and gathered[3] == pytest.approx(1, abs=0.1)


def test_evenly_scattered_cells_are_no_denser_at_the_front():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 3000, (60_000, 2))
    xy = xy[np.hypot(*(xy - [500, 1500]).T) > 400]  # a lumen, and glass all round
    classes = np.where(rng.random(len(xy)) < 0.3, "even", np.where(xy[:, 0] < 2000, "t", "stroma"))
    field = scores.Field(xy, pd.Categorical(classes), classes == "t", xy[classes == "t", 0] > 1500)
    for key, density in scores.densities(field, ["even"], [20, 200]).items():
        assert density == pytest.approx(0.3 * 60_000 / 9, rel=0.05), key
    _, front, centre = (
        row[3] / row[4] for row in scores.score_field(field, ["even"], [200], 500)[0]
    )
    assert front > 1.8 * centre


@pytest.fixture
def cohort_of_cells(tmp_path):
    """Tumour left of x = 1000, and normal glands to its right. Slide b has no border."""
    rng = np.random.default_rng(0)
    for name in ("a", "b", "c"):
        cells = pd.DataFrame(rng.uniform(0, 1500, (4000, 2)), columns=["x", "y"])
        kinds = ["epithelial", "eosinophil" if name != "c" else "epithelial"]
        (tmp_path / "cells").mkdir(exist_ok=True)
        cells.assign(**{"class": rng.choice(kinds, 4000)}).to_csv(
            tmp_path / f"cells/{name}.csv", index=False
        )
        shapes = {
            "Tumor": shapely.box(0, 0, 1000, 1500),
            "Stroma": shapely.box(1000, 0, 1500, 1500),
        }
        write_regions(
            tmp_path / f"regions/{name}.geojson", dict([*shapes.items()][: 1 if name == "b" else 2])
        )
    return pd.DataFrame({"slide": ["a", "b", "c"], "patient": ["p", "p", "q"]})


def test_patients_pool_counts_and_no_denominator_is_missing(cohort_of_cells, tmp_path):
    options = {"slide_mpp": 1, "out": tmp_path / "o"}
    with pytest.raises(coverslip.CoverslipError, match="Give --regions, or --all-tumour"):
        coverslip.score_cells(tmp_path / "cells", cohort_of_cells, **options)
    everything = coverslip.score_cells(tmp_path / "cells", all_tumour=True, **options)
    result = coverslip.score_cells(
        tmp_path / "cells", cohort_of_cells, regions=tmp_path / "regions", **options
    )
    assert np.allclose(
        result.slides["tumour_cells"] / everything.slides["tumour_cells"], 2 / 3, atol=0.03
    )
    rows, patients = (
        result.scores.set_index(["region", "sample"]),
        result.patients.set_index("patient"),
    )
    assert rows.loc[("front", "b")][["count", "score"]].isna().all()
    whole = rows.loc["whole"].loc[["a", "b"]]
    expected = whole["count"].sum() / whole["tumour_cells"].sum(), rows.loc[("front", "a"), "score"]
    assert list(
        patients.loc["p", ["eosinophil_whole_50um", "eosinophil_front_50um"]]
    ) == pytest.approx(expected)
    assert patients.loc["q", "eosinophil_front_50um"] == 0

    write_regions(
        tmp_path / "drawn/a.geojson",
        {
            "Front": shapely.LineString([(0, 0), (0, 1500)]),
            "": shapely.LineString([(500, 0), (700, 0)]),
        },
    )
    options |= {"regions": [tmp_path / "regions", tmp_path / "drawn"], "front_um": 100}
    drawn = coverslip.score_cells(tmp_path / "cells", **options)
    cells = pd.read_csv(tmp_path / "cells/a.csv").query("`class` == 'epithelial'")
    assert list(drawn.slides["border"]) == ["drawn", "none", "automatic"]
    assert (
        drawn.scores.query("region == 'front'")["tumour_cells"].iloc[0] == (cells["x"] <= 100).sum()
    )


def test_other_tools_cells_read_alike(tmp_path):
    xy, names = [[10.0, 20.0], [30.0, 5.0]], ["Neoplastic", "Inflammatory"]
    numbered = [{"centroid": at, "type": number} for number, at in enumerate(xy, 1)]
    features = [
        {
            "geometry": mapping(shapely.box(0, 0, 99, 99)),
            "nucleusGeometry": mapping(shapely.Point(at).buffer(3)),
        }
        | {"properties": {"objectType": "cell", "classification": {"names": [name]}}}
        for at, name in zip(xy, names, strict=True)
    ] + [{"geometry": mapping(shapely.box(0, 0, 9, 9)), "properties": {"objectType": "annotation"}}]
    files = {
        "hovernet.json": json.dumps({"mag": 40, "nuc": dict(enumerate(numbered))}),
        "cellvit/cells.json": json.dumps(
            {"type_map": {"Background": 0, "Neoplastic": 1, "Inflammatory": 2}, "cells": numbered}
        ),
        "cellvit/cells.geojson": "[]",
        "qupath.geojson": json.dumps({"features": features}),
        "table.tsv": "Name\tClassification\tCentroid X µm\tCentroid Y µm\n"
        "c\tNeoplastic\t5\t10\nd\tInflammatory\t15\t2.5",
        "next/pred_a.tsv": "x\ty\tname\tcolor\n10\t20\tneoplastic\t-256",
        "next/pred_b.tsv": "x\ty\tname\tcolor\n30\t5\tinflammatory\t-256",
        "next/class_inst.json": "{}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    samples = find_cell_files([tmp_path], [], Ledger()).samples
    assert list(samples) == ["cellvit", "hovernet", "next", "qupath", "table"]
    for sample in samples.values():
        cells = read_cells(sample.path, 0.5, names)
        assert np.allclose(cells.xy_px, xy) and list(cells.classes) == [
            "neoplastic",
            "inflammatory",
        ]
    with pytest.raises(coverslip.CoverslipError, match="with --classes"):
        read_cells(samples["hovernet"].path, 0.5, [])


def test_real_qupath_cells(data):
    paths = sorted((data / "annotations/qupath_cells").iterdir())
    assert [len(read_cells(path, 0.5, []).xy_px) for path in paths] == [121, 2]
    tiles = (data / "annotations/model_tiles").glob("*_cells.json")
    assert sum(len(read_cells(path, 0.5, []).xy_px) for path in tiles) == 1362


def test_classes_and_regions_as_pathologists_name_them(tmp_path):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.uniform(0, 1200, (3000, 2)), columns=["x", "y"])
    tumour = (cells["x"] < 1000) & (rng.random(3000) < 0.8)
    left, right = shapely.box(0, 0, 1000, 1200), shapely.box(1000, 0, 1500, 1200)
    spellings = {
        "plain": ("Tumor", "lymphocyte", "Tumor", "Stroma"),
        "free": ("Tumor: Positive", "Lymphocytes", "Invasive carcinoma 2", "Tumour stroma"),
        "negated": ("Tumor", "lymphocyte", "Non-tumor", "Stroma"),
    }
    (tmp_path / "cells").mkdir()
    for name, (kind, other, mass, host) in spellings.items():
        own = cells.assign(cell_type=np.where(tumour, kind, other))
        pd.concat([own, own[:50]]).to_csv(tmp_path / f"cells/{name}.csv", index=False)
        write_regions(tmp_path / f"regions/{name}.geojson", {mass: left, host: right})
    own.assign(Image=["a", "b"] * 1500).to_csv(tmp_path / "cells/two.csv", index=False)
    cells.assign(cell_type="Tumor").to_csv(tmp_path / "cells/halved.csv", index=False)
    halved = {"Tumor": shapely.box(0, 0, 500, 600), "Stroma": shapely.box(500, 0, 750, 600)}
    write_regions(tmp_path / "regions/halved.geojson", halved)
    result = coverslip.score_cells(
        tmp_path / "cells", regions=tmp_path / "regions", slide_mpp=1, out=tmp_path / "o"
    )
    scores, slides = result.scores.set_index("sample"), result.slides.set_index("sample")
    assert np.array_equal(scores.loc["plain", "score"], scores.loc["free", "score"])
    assert set(slides["tumour_cells"]) == {tumour.sum()}
    assert list(slides.loc[list(spellings), "border"]) == ["automatic", "automatic", "none"]
    assert sorted(result.failed) == ["halved", "two"] and "Non-tumor" in result.report.read_text()
