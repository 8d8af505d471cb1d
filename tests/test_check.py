import shutil
import subprocess
import sys

import pandas as pd
import pytest
from builders import bag_cohort, cli, stained, write_tiff

import coverslip


def test_check_foretells_the_runs_tiles_and_disk(demo):
    result = coverslip.check(demo / "study.toml", every_slide=True)
    files = sorted(demo.glob("features/*/*.h5"))
    assert list(result.files["tiles"]) == [len(coverslip.read_features(f).coords) for f in files]
    assert result.classes["patients"].tolist() == [15, 15] and not result.problems
    megabytes = float(result.findings[-1].split()[-2])
    assert megabytes == pytest.approx(sum(f.stat().st_size for f in files) / 1e6, rel=0.6)


def test_a_large_cohorts_tiles_are_estimated_from_a_sample(tmp_path):
    for number in range(45):
        write_tiff(tmp_path / f"{number}.tif", stained(256, 256 * (1 + number % 3), number))
    files = coverslip.check(tmp_path).files
    assert files["estimated"].sum() == 15 and files["tiles"].sum() == 90


def test_check_lists_near_misses_and_copies_and_says_why_a_run_would_stop(cohort, tmp_path):
    slides, table = cohort / "slides", pd.read_csv(cohort / "cohort.csv")
    shutil.copy(slides / "synthetic-01-a.svs", slides / "synthetic-02-a.svs")
    table.replace("synthetic-08-a", "synthetic_08-a").to_csv(cohort / "cohort.csv", index=False)
    done = cli("check", slides, cohort / "cohort.csv", "--target", "tls", "--out", tmp_path / "out")
    assert done.exit_code == 2 and "too few patients" in done.stderr
    assert "near match: synthetic-08-a" in done.stdout and "same content as" in done.stdout
    assert (tmp_path / "out/masks.html").read_text().count("<img") == 5
    assert "synthetic-01-a = synthetic-02-a" in cli("check", slides).stdout


def test_check_loads_no_model(phantom):
    script = (
        f"import coverslip, sys; coverslip.check({str(phantom / 'slides')!r}); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tifffile" in loaded and "torch" not in loaded


def test_predict_pools_patients_as_the_run_did(tmp_path):
    table = bag_cohort(tmp_path / "bags", patients=12, slides=2)
    options = {"target": "label", "level": "patient", "model": "logistic"}
    coverslip.run(tmp_path / "bags", table, out=tmp_path / "run", **options)
    new = coverslip.predict(tmp_path / "run", tmp_path / "bags", table, out=tmp_path / "new")
    assert list(new.predictions["sample"]) == list(table["patient"].unique())
