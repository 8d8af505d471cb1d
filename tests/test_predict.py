"""`predict` on new patients: who was seen, who is unlike the training, and how well it does."""

import shutil

import numpy as np
import pandas as pd
import pytest
from builders import cli, metric, outcome_cohort, reasons, write_bags
from sklearn.metrics import roc_auc_score

import coverslip


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    table = outcome_cohort(folder / "bags", 200)
    tasks = {"target": "label", "time": "days", "event": "dead", "horizon": 900}
    coverslip.run(folder / "bags", table, model=["logistic", "cox"], out=folder / "run", **tasks)
    return folder


@pytest.fixture
def new(tmp_path):
    return outcome_cohort(tmp_path / "new", 100, seed=1, prefix="n")


def predict(trained, tmp_path, table=None, **options):
    return coverslip.predict(
        trained / "run", tmp_path / "new", table, out=tmp_path / "out", **options
    )


def test_a_table_scores_an_external_cohort_without_those_seen_in_training(trained, new, tmp_path):
    shutil.copy(trained / "bags/p000.h5", tmp_path / "new/n000.h5")  # a training file, renamed
    (tmp_path / "new/n001.h5").rename(tmp_path / "new/P001.h5")  # a training patient's new slide
    new.loc[1, "patient"] = "P001"
    result = predict(trained, tmp_path, new)
    rows = result.predictions.query("target == 'label'")
    assert set(rows.query("seen_in_training")["sample"]) == set(reasons(result)) == {"n000", "P001"}
    unseen = rows.query("not seen_in_training")
    expected = roc_auc_score(unseen["label"], unseen["prob_yes"])
    assert metric(result, "auroc", "logistic", "test") == pytest.approx(expected)
    assert metric(result, "c_index", "cox", "test") > 0.75 and "98 patients" in result.summary
    assert result.predictions["time"].max() == 900
    assert "Kaplan-Meier" in (tmp_path / "out/report.html").read_text()
    assert "p000" not in "".join(path.read_text() for path in trained.glob("run/models/*/*/*.json"))


def test_other_columns_can_hold_the_outcomes(trained, new, tmp_path):
    same = predict(trained, tmp_path, new).metrics
    new = new.rename(columns={"label": "y", "days": "t"}).assign(lost=1 - new["dead"], dead=None)
    unscored = predict(trained, tmp_path, new)
    assert unscored.metrics.empty and not (tmp_path / "out/report.html").exists()
    named = predict(trained, tmp_path, new, target="y", time="t", censored="lost")
    pd.testing.assert_frame_equal(named.metrics, same)
    new.assign(y="maybe").to_csv(table := tmp_path / "t.csv", index=False)
    done = cli(
        "predict",
        trained / "run",
        tmp_path / "new",
        table,
        "--target",
        "y",
        "--out",
        tmp_path / "o",
    )
    assert done.exit_code == 2 and "'maybe'" in done.stderr


def test_samples_unlike_the_training_are_flagged(trained, new, tmp_path):
    rng = np.random.default_rng(0)
    write_bags(tmp_path / "new", {"odd": rng.normal(size=(6, 8)) + 5 * (np.arange(8) % 2)})
    flags = predict(trained, tmp_path).predictions.groupby("sample")["unlike_training"].first()
    assert flags["odd"] and flags.mean() < 0.06
