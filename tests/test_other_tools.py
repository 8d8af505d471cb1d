import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from builders import auroc, bag_cohort, cli, reasons

import coverslip
from coverslip import CoverslipError
from coverslip.features.files import read_feature_file


def test_real_files_give_their_listed_shapes_or_a_cause(data):
    result = coverslip.check(data / "bags/native/clam")
    assert result.files[["sample", "tiles"]].to_numpy().tolist() == [["C3L-03262-22", 195]]
    assert sorted("no features" in reason for reason in reasons(result).values()) == [0, 1, 1]
    clam = [
        read_feature_file(data / f"bags/native/clam/C3L-03262-22.{end}") for end in ("h5", "pt")
    ]
    assert np.array_equal(clam[0].features, clam[1].features) and clam[0].coords.shape == (195, 2)
    assert coverslip.check(data / "bags/native/hipt").files["tiles"].tolist() == [1, 33]
    stamp = read_feature_file(next((data / "bags/native/stamp").glob("*.h5")))
    assert stamp.features.shape == (1896, 768) and stamp.attrs["coords_are"] == "corner_um"
    assert stamp.coords[:2].tolist() == [[0, 256], [0, 512]]
    listed = coverslip.check(data / "bags/native/stamp", next(data.glob("bags/native/stamp/*.csv")))
    assert (len(listed.files), len(listed.excluded)) == (1, 6)
    with pytest.raises(CoverslipError, match="different features"):
        coverslip.check(data / "bags/native")


def test_real_tables_of_vectors(data, tmp_path):
    ovary = coverslip.check(data / "embeddings/gigapath_tcga_ov.csv")
    assert len(ovary.files) == 102
    source, table = (data / f"embeddings/hipt_mean_tcga.{end}" for end in ("h5", "csv"))
    options = {
        "target": "subtype",
        "where": "cohort=LUAD,LUSC",
        "split": "fold",
        "level": "patient",
    }
    result = coverslip.run(source, table, out=tmp_path, model="logistic", **options)
    assert auroc(result, "logistic") == pytest.approx(0.933, abs=0.01)


def test_a_label_in_a_table_of_vectors_is_never_a_feature(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 6))).add_prefix("f").assign(y=[0, 1] * 60)
    table.rename_axis("patient").rename(index="p{}".format).to_csv(path := tmp_path / "both.csv")
    assert auroc(coverslip.run(path, path, target="y", out=tmp_path / "out"), "logistic") < 0.7


def test_a_coded_label_under_another_name_is_no_feature_either(tmp_path):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)), columns=list("abcd"))
    vectors = vectors.assign(code=[0, 1] * 60).rename(index="p{}".format).rename_axis("patient")
    vectors.to_csv(path := tmp_path / "vectors.csv")
    labels = vectors["code"].map({0: "no", 1: "yes"}).rename("y").reset_index()
    assert auroc(coverslip.run(path, labels, target="y", out=tmp_path / "out"), "logistic") < 0.7


def test_predict_takes_a_vectors_columns_by_name(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 12))).add_prefix("V")
    table = table.rename(index="p{}".format).rename_axis("patient")
    labels = (table["V2"] > 0).rename("y").reset_index()
    variants = {"same": table, "reversed": table.iloc[:, ::-1], "other": table.add_prefix("W")}
    for name, variant in variants.items():
        variant.to_csv(tmp_path / f"{name}.csv")
    run = coverslip.run(tmp_path / "same.csv", labels, target="y", out=tmp_path / "run").out

    def predicted(name):
        return coverslip.predict(run, tmp_path / f"{name}.csv", out=tmp_path / "new").predictions

    pd.testing.assert_frame_equal(predicted("reversed"), predicted("same"))
    with pytest.raises(CoverslipError, match="other columns"):
        predicted("other")
    with pytest.raises(CoverslipError, match="results, but no features"):
        coverslip.export(run, format="clam", out=tmp_path / "exported")


def test_slideflow_bags_are_read_in_place_with_their_centres(tmp_path):
    table = bag_cohort(tmp_path / "bags", patients=12)
    config = {"extractor": {"class": "a.b.CTransPath"}, "tile_px": 299, "tile_um": 302}
    (tmp_path / "bags/bags_config.json").write_text(json.dumps(config))
    for path in list((tmp_path / "bags").glob("*.h5")):
        features = read_feature_file(path).features
        torch.save(torch.tensor(features), path.with_suffix(".pt"))
        np.savez(path.with_suffix(".index.npz"), np.arange(2 * len(features)).reshape(-1, 2))
        path.unlink()
    result = coverslip.run(tmp_path / "bags", table, target="label", folds=3, out=tmp_path / "out")
    scores = pd.read_csv(result.out / "heatmaps/label/CTransPath-abmil/s001_0.csv")
    assert (
        list(scores) == ["x_centre", "y_centre", "attention", "evidence"]
        and scores["y_centre"][1] == 3
    )


class Harmless:
    def __reduce__(self):
        return print, ("this pickle ran",)


def test_a_pickle_that_would_run_code_is_refused(tmp_path, capsys):
    torch.save(Harmless(), tmp_path / "s.pt")
    with pytest.raises(CoverslipError, match="not one plain tensor"):
        coverslip.check(tmp_path)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("other", [("conch", 20), ("uni", 10)])
def test_mixed_encoders_or_scales_of_one_width_are_refused(tmp_path, other):
    for number, (encoder, magnification) in enumerate([("uni", 20), other]):
        with h5py.File(tmp_path / f"s{number}.h5", "w") as file:
            file.update(features=np.full((3, 8), number), coords=np.zeros((3, 2), int))
            file["features"].attrs["encoder"] = encoder
            file["coords"].attrs.update(patch_size=256, target_magnification=magnification)
    with pytest.raises(
        CoverslipError, match=r"different features: (encoder uni|scale 256 px at 20x)"
    ):
        coverslip.check(tmp_path)


def test_exports_have_each_tools_layout_and_units(demo, tmp_path):
    ours = coverslip.read_features(next(demo.glob("features/*/synthetic-01-a.h5")))

    def exported(format, name):
        assert cli("export", demo, "--format", format, "--out", tmp_path / format).exit_code == 0
        return next((tmp_path / format).glob(f"resnet18-*/{name}"))

    with h5py.File(exported("clam", "h5_files/synthetic-01-a.h5")) as clam:
        assert np.array_equal(clam["features"], ours.features) and clam["coords"].dtype == np.int32
    folder = "20x_256px_0px_overlap/features_resnet18"
    with h5py.File(exported("trident", f"{folder}/synthetic-01-a.h5")) as trident:
        assert np.array_equal(trident["coords"], ours.coords)
        assert trident["coords"].attrs["patch_size_level0"] == 256
    with h5py.File(exported("stamp", "synthetic-01-a.h5")) as stamp:
        assert (
            np.array_equal(stamp["coords"], ours.coords / 2) and stamp.attrs["tile_size_um"] == 128
        )
        assert np.allclose(stamp["feats"], ours.features, rtol=1e-3, atol=1e-4)
    table = anndata.read_h5ad(exported("anndata", "synthetic-01-a.h5ad"))
    assert np.array_equal(table.X, ours.features)
    assert np.array_equal(table.obsm["spatial"], ours.coords + 128)
    for format in ("clam", "trident", "stamp"):
        read_back = coverslip.check(next((tmp_path / format).glob("resnet18-*")))
        assert len(read_back.files) == 36
