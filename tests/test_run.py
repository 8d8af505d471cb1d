import json
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from builders import COARSE, GLASS, bag_cohort, cli, reasons, stained, write_bags, write_tiff

import coverslip
from coverslip import CoverslipError

QUICK = {"target": "label", "model": "logistic"}


@pytest.fixture
def study(tmp_path):
    bag_cohort(tmp_path / "bags").to_csv(tmp_path / "cohort.csv", index=False)
    return tmp_path / "bags", tmp_path / "cohort.csv"


def test_help_loads_nothing_heavy():
    script = "import sys, coverslip.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in loaded and not {"torch", "numpy", "pandas", "cv2"} & set(loaded)
    assert "--slide-mpp" in cli("run", "--help").stdout


def test_the_encoder_list_has_licences():
    listed = json.loads(cli("encoders", "--json").stdout)
    assert {row["name"]: row["licence"] for row in listed}["dinov2-small"] == "Apache-2.0"


def test_bad_slides_are_named_and_the_rest_finish(cohort, tmp_path):
    slides, out = cohort / "slides", tmp_path / "out"
    (slides / "cut.svs").write_bytes((slides / "synthetic-01-a.svs").read_bytes()[:200_000])
    write_tiff(slides / "blank.tif", np.full((1200, 1200, 3), GLASS, np.uint8))
    write_tiff(slides / "unscaled.tif", stained(1200, 1200), None)
    with (cohort / "cohort.csv").open("a") as table:
        table.write("cut,x,present\nblank,y,absent\nunscaled,z,absent\n")
    before = sorted(cohort.rglob("*"))
    flags = "--target", "tls", "--encoder", "resnet18", "--mpp", 2, "--folds", 3, "--out", out
    done = cli("run", slides, cohort / "cohort.csv", *flags)
    assert done.exit_code == 1 and "auroc" in done.stdout and "Traceback" not in done.stderr
    excluded = pd.read_csv(out / "excluded.csv", index_col="sample")["reason"]
    assert "truncated" in excluded["cut"] and "no tissue" in excluded["blank"]
    assert "--slide-mpp" in excluded["unscaled"]
    assert pd.read_csv(out / "predictions.csv")["sample"].nunique() == 8
    assert sorted(cohort.rglob("*")) == before


def test_too_few_patients_are_refused_before_any_embedding(cohort, tmp_path):
    with pytest.raises(CoverslipError, match=r"'absent' has 4 patients.*--folds 4"):
        coverslip.run(
            cohort / "slides", cohort / "cohort.csv", target="tls", out=tmp_path, **COARSE
        )
    assert not (tmp_path / "features").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "lable"], "no column 'lable' (--target). Did you mean 'label'?"),
        (["--target", "label", "--model", "abmill"], "Did you mean 'abmil'?"),
        (["--target", "label", "--folds", "1"], "--folds 1"),
        (["--target", "label", "--positive", "maybe"], "no class 'maybe'"),
        (["--target", "label", "--encoder", "resnet18"], "Leave out --encoder"),
        ([], "and --target"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(study, tmp_path, flags, message):
    done = cli("run", *study, "--out", tmp_path / "out", *flags)
    assert done.exit_code == 2 and message in done.stderr and not done.stdout
    assert "fault in Coverslip" not in done.stderr


def test_an_unknown_keyword_names_the_nearest(study, tmp_path):
    with pytest.raises(CoverslipError, match=r"no setting 'fold'\. Did you mean 'folds'"):
        coverslip.run(*study, out=tmp_path / "out", fold=3, **QUICK)


def test_the_files_have_the_documented_columns(demo):
    headers = {path.name: path.read_text().split("\n")[0] for path in demo.glob("*.csv")}
    assert (
        headers.items()
        >= {
            "metrics.csv": "target,cohort,encoder,model,split,metric,value,ci_low,ci_high,fold_sd",
            "predictions.csv": "sample,patient,target,encoder,model,split,repeat,fold,"
            "label,predicted,prob_absent,prob_present",
            "patients.csv": "patient,tls,tls_present_resnet18_abmil_percentile,"
            "tls_present_resnet18_logistic_percentile",
            "excluded.csv": "sample,stage,reason",
        }.items()
    )
    assert {p.suffix for p in (demo / "models").rglob("*.*")} == {".json", ".safetensors"}


def test_the_saved_study_repeats_a_run_from_a_dataframe(study, tmp_path):
    shuffled = pd.read_csv(study[1]).sample(frac=1, random_state=0)
    first = coverslip.run(study[0], shuffled, target="label", seed=3, out=tmp_path / "out")
    moved = first.out.rename(tmp_path / "moved")
    for _ in range(2):
        again = coverslip.run(moved / "study.toml")
        pd.testing.assert_frame_equal(again.predictions, first.predictions, check_exact=True)
    in_order = coverslip.run(*study, target="label", seed=3, out=tmp_path / "other")
    pd.testing.assert_frame_equal(in_order.metrics, first.metrics, check_exact=True)


def test_several_targets_each_keep_their_own_patients(study, tmp_path):
    table = pd.read_csv(study[1], dtype=str)
    table.loc[0, "fold"] = None
    result = coverslip.run(study[0], table, **QUICK | {"target": ["label", "fold"]}, out=tmp_path)
    assert result.predictions.groupby("target").size().to_dict() == {"fold": 29, "label": 30}
    new = coverslip.predict(tmp_path, study[0], out=tmp_path / "new").predictions
    assert new.groupby("target").size().to_dict() == {"fold": 30, "label": 30}


def test_a_rerun_removes_its_old_results_and_nothing_else(study, tmp_path):
    out = coverslip.run(*study, target="label", out=tmp_path / "out").out
    (out / "figures/mine.png").touch()
    coverslip.run(*study, out=out, **QUICK)
    assert [path.name for path in (out / "models/label").iterdir()] == ["features-logistic"]
    assert (out / "figures/mine.png").exists()


def test_a_users_own_files_are_never_overwritten(study, tmp_path):
    table = study[1].rename(tmp_path / "patients.csv")
    with pytest.raises(CoverslipError, match=r"patients\.csv, which would be overwritten"):
        coverslip.run(study[0], table, out=tmp_path, **QUICK)
    out = coverslip.run(study[0], table, out=tmp_path / "out", **QUICK).out
    with pytest.raises(CoverslipError, match="holds the results of `run`"):
        coverslip.predict(out, study[0], out=out)


def test_unusable_feature_files_are_named_and_mixed_ones_refused(study, tmp_path):
    write_bags(study[0], {"s000_0": np.full((3, 12), np.nan), "s001_0": np.empty((0, 12))})
    (study[0] / "s002_0.h5").write_text("not HDF5")
    result = coverslip.run(*study, out=tmp_path / "out", **QUICK)
    assert result.failed == ["s000_0", "s001_0", "s002_0"] and "NaN" in reasons(result)["s000_0"]
    write_bags(study[0], {"s003_0": np.ones((3, 5))})
    with pytest.raises(CoverslipError, match="width 5 against 12"):
        coverslip.run(*study, out=tmp_path / "out", **QUICK)


def test_predict_needs_only_the_saved_model(demo, cohort, tmp_path):
    saved = shutil.copytree(demo / "models", tmp_path / "run/models").parent
    shutil.copy(demo / "coverslip.json", saved)
    assert cli("predict", saved, cohort / "slides", "--out", tmp_path / "new").exit_code == 0
    rows = pd.read_csv(tmp_path / "new/predictions.csv")
    assert list(rows["predicted"]) == list(pd.read_csv(cohort / "cohort.csv")["tls"])
    stored = coverslip.predict(saved, tmp_path / "new", out=tmp_path / "again").predictions
    assert np.allclose(stored["prob_present"], rows["prob_present"])


def test_predict_refuses_features_of_another_scale(demo, cohort, tmp_path):
    coverslip.embed(cohort / "slides", out=tmp_path / "coarse", **COARSE)
    with pytest.raises(CoverslipError, match=r"mpp 2\.0 against 0\.5"):
        coverslip.predict(demo, tmp_path / "coarse", out=tmp_path / "new")


def test_a_newer_format_is_refused_not_misread(demo, tmp_path):
    path = shutil.copy(next(demo.rglob("*.h5")), tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(CoverslipError, match="Upgrade Coverslip"):
        coverslip.read_features(path)
