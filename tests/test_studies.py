"""Every kind of task and of validation, through `run`."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from builders import ONE_FIT, cli, metric, outcome_cohort, reasons, write_bags
from test_report import open_page

import coverslip
from coverslip import CoverslipError
from coverslip.features.feature_set import FeatureSet
from coverslip.learn import registry, search
from coverslip.learn.registry import NETWORKS

SURVIVAL = {"time": "days", "event": "dead"}
TASKS = {
    "classes": ({"target": "label"}, "auroc", "logistic", 0.85),
    "grades": (
        {"target": "grade", "order": "low,mid,high", "loss": "ordinal"},
        "qwk",
        "logistic",
        0.6,
    ),
    "number": ({"target": "score", "regression": True}, "r2", "ridge", 0.6),
    "cox": (SURVIVAL, "c_index", "cox", 0.72),
    "nll": (SURVIVAL | {"loss": "nll", "optimiser": "adopt-atan2"}, "c_index", "cox", 0.72),
}


@pytest.fixture
def table(tmp_path):
    return outcome_cohort(tmp_path / "bags")


@pytest.fixture
def run(tmp_path):
    def run(table, **options):
        quick = ONE_FIT | {"folds": 3, "out": tmp_path / "out", "figure_format": "png"}
        return coverslip.run(tmp_path / "bags", table, **quick | options)

    return run


@pytest.mark.parametrize("task", TASKS)
def test_every_model_learns_every_task(run, table, task):
    options, name, linear, floor = TASKS[task]
    result = run(table, model=[*NETWORKS, linear], folds=2, epochs=20, rate=0.005, **options)
    found = {model: metric(result, name, model) for model in (*NETWORKS, linear)}
    assert min(found.values()) > floor, found
    assert len(result.comparisons) == 8 * 7 / 2 and "best of 8" in result.summary


def test_both_codings_of_survival_give_one_result_in_any_order(run, table):
    first = run(table, **SURVIVAL)
    other = table.assign(alive=1 - table["dead"])[::-1]
    pd.testing.assert_frame_equal(run(other, time="days", censored="alive").metrics, first.metrics)
    assert list(first.predictions.columns[7:]) == ["fold", "time", "event", "risk", "risk_group"]
    assert list(first.patients.columns[:3]) == ["patient", "time", "event"]


def test_a_folds_outcomes_reach_neither_its_risks_nor_its_groups(run, table):
    options = SURVIVAL | {
        "split": "fold",
        "loss": "nll",
        "inner_folds": 2,
        "rate": "0.01,0.001",
        "epochs": 3,
    }
    before = run(table, **options).predictions
    table.loc[table["fold"] == 1, ["days", "dead"]] = np.c_[np.arange(30) * 900, np.arange(30) % 2]
    after, own = run(table, **options).predictions, before["fold"] == 1
    assert before[own][["risk", "risk_group"]].equals(after[own][["risk", "risk_group"]])
    assert not np.allclose(before[~own]["risk"], after[~own]["risk"])


def test_a_horizon_censors_later_events(run, table):
    rows = run(table, model="cox", horizon=300, **SURVIVAL).predictions
    assert (
        rows["time"].max() == 300
        and rows["event"].sum() == table.query("days <= 300")["dead"].sum()
    )


def test_the_tls_protocol_is_just_settings(run, table):
    grid = {"rate": [1e-5, 1e-2], "size": "16,32", "inner_folds": 3, "epochs": 2}
    result = run(table, target="label", model="clam-mb", holdout=0.25, repeats=3, **grid)
    cv, test = (result.predictions.query(f"split == '{split}'") for split in ("cv", "test"))
    assert len(test) in (22, 23) and not set(test["patient"]) & set(cv["patient"])
    assert cv.groupby(["repeat", "fold"]).ngroups == 9
    assert cv.groupby("patient")["fold"].nunique().max() > 1
    tuning = pd.read_csv(result.out / "tuning.csv")
    assert len(tuning) == 10 * 4 and set(tuning.query("chosen")["rate"]) == {1e-2}
    assert "in the test set" in result.summary
    methods = (result.out / "methods.txt").read_text()
    assert "repeated 3 times" in methods and "width 16 or 32" in methods


def test_an_external_cohort_and_sites_as_folds(run, table):
    result = run(
        table, model="cox", external="site=C", site="site", leave_site_out=True, **SURVIVAL
    )
    rows = result.predictions.merge(table[["patient", "site"]])
    assert set(rows.query("split == 'test'")["site"]) == {"C"}
    assert rows.query("split == 'cv'").groupby("fold")["site"].unique().tolist() == [["A"], ["B"]]


def test_each_cohort_is_validated_apart_and_a_small_one_is_listed(run, table, tmp_path):
    table.loc[:1, "site"] = "tiny"
    result = run(table, model="cox", by="site", figure_format=["svg", "pdf"], **SURVIVAL)
    apart = run(table, model="cox", where="site=B", out=tmp_path / "apart", **SURVIVAL)
    assert np.allclose(result.metrics.query("cohort == 'B'")["value"], apart.metrics["value"])
    assert set(result.metrics["cohort"]) == {"A", "B", "C"} and "tiny" in reasons(result)["p000"]
    assert len(result.patients) == 88
    assert (result.out / "figures/survival-folds.pdf").read_bytes().startswith(b"%PDF")
    assert "Number at risk" in (result.out / "figures/survival-B-kaplan-meier.svg").read_text()
    new = coverslip.predict(result.out, tmp_path / "bags", table, out=tmp_path / "new").predictions
    assert list(new.sort_values("patient")["cohort"]) == list(table["site"][2:])
    with pytest.raises(CoverslipError, match="--cohort A"):
        coverslip.predict(result.out, tmp_path / "bags", out=tmp_path / "new")


def test_the_slide_adds_to_a_useless_covariate_but_not_to_the_cause(run, table):
    table.loc[:4, "noise"] = None
    for column, verdict in (("noise", "The slide adds to"), ("score", "not shown to add")):
        result = run(table, model="cox", covariate=[column, "site"], **SURVIVAL)
        assert verdict in result.report.read_text()
        assert (metric(result, "c_index", "clinical-only") > 0.8) == (column == "score")
        assert metric(result, "c_index", "cox+clinical") > 0.75


def test_a_survival_report_in_a_browser(browser, run, table):
    table["site"] = np.where(table["score"] + 4 * table["noise"] > 50, "<b>", "B")
    result = run(table, site="site", subgroup="noise", time_unit="days", inner_folds=3, **SURVIVAL)
    page, trouble = open_page(browser, result.report, 420)
    assert "Site alone predicts survival" in page.inner_text(".result .wrong")
    for name in ("Kaplan-Meier curves", "Time against risk", "Calibration", "Results by subgroup"):
        assert page.get_by_alt_text(name).count() == 1
    assert f"{(table['site'] == '<b>').sum()} (" in page.inner_text(".characteristics")
    assert "<b>" in page.inner_text(".characteristics") and not trouble
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    groups = pd.read_csv(result.out / "risk_groups.csv")
    assert (groups["ci_low"] > 1).all() and (groups["spearman_events"] < -0.5).all()
    calibration = pd.read_csv(result.out / "calibration.csv")
    assert (calibration["predicted"] - calibration["observed"]).abs().max() < 0.2


def test_an_interrupted_search_resumes_to_the_same_result(run, table, tmp_path, monkeypatch):
    options = {"target": "label", "model": "abmil", "rate": "0.01,0.001", "epochs": 3}
    whole = run(table, out=tmp_path / "whole", workers=2, **options).predictions
    fits, train, limit = [], search.train, [5]

    def counted(*arguments):
        if len(fits) == limit[0]:
            raise KeyboardInterrupt
        fits.append(1)
        return train(*arguments)

    monkeypatch.setattr(search, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        run(table, workers=1, **options)
    limit[0] = None
    resumed = run(table, workers=1, **options)
    assert len(fits) == 4 * 2 and not list(resumed.out.glob(".*"))
    pd.testing.assert_frame_equal(resumed.predictions, whole)


def test_bags_beyond_the_memory_budget_stay_on_disk_and_give_the_same_result(
    run, table, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    write_bags(tmp_path / "bags", {name: rng.normal(size=(200, 8)) for name in table["patient"]})
    options = {"target": "label", "model": "abmil", "bag_size": 16, "epochs": 2}
    held, hold = [], FeatureSet.hold

    def watched(features, *arguments):
        held.append(sum(bag.nbytes for bag in features._held.values()))
        return hold(features, *arguments)

    roomy = run(table, **options).predictions
    monkeypatch.setattr(FeatureSet, "hold", watched)
    assert run(table, memory_gb=1e-4, **options).predictions.equals(roomy)
    assert 5e4 < max(held) <= 1e5


class Weighted(torch.nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Dropout(0.1), torch.nn.Linear(width, outputs + 1)
        )

    def forward(self, tiles):
        values = self.layers(tiles)
        weights = values[:, 0].softmax(0)
        return weights @ values[:, 1:], weights


def test_a_users_own_model_serves_run_and_predict(run, table, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.MODELS, "mine", None)
    options = SURVIVAL | {
        "model": coverslip.register_model("Mine", Weighted),
        "rate": 0.05,
        "epochs": 15,
    }
    result = run(table, **options)
    assert metric(result, "c_index", "mine") > 0.72
    assert run(table, **options).predictions.equals(result.predictions)
    assert (
        len(coverslip.predict(result.out, tmp_path / "bags", out=tmp_path / "new").predictions)
        == 90
    )
    with pytest.raises(CoverslipError, match="must map a bag"):
        coverslip.register_model("other", torch.nn.Linear)
    del registry.MODELS["mine"]
    with pytest.raises(CoverslipError, match="register_model"):
        coverslip.predict(result.out, tmp_path / "bags", out=tmp_path / "new")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SURVIVAL | {"model": "logistic"}, "the linear model here is cox"),
        (SURVIVAL | {"batch_size": 1}, "--batch-size 8 or more, or --loss nll"),
        (SURVIVAL | {"horizon": 1}, "0 patients with an event"),
        (SURVIVAL | {"covariate": "DAYS"}, "days is predicted"),
        (SURVIVAL | {"leave_site_out": True}, "needs --site"),
        ({"time": "days"}, "either --event"),
        ({"target": "score"}, "Pass --regression"),
        ({"target": "label", "regression": True}, "needs plain numbers"),
        (
            {"target": "label", "site": "label", "leave_site_out": True},
            "cannot be told apart",
        ),
        ({"target": "label", "external": "fold>=0"}, "every usable row"),
    ],
)
def test_an_unsound_study_is_refused(run, table, options, message):
    with pytest.raises(CoverslipError, match=message):
        run(table, **options)


def test_the_survival_preset_runs_once_its_inputs_are_named(table, tmp_path):
    study = tmp_path / "study.toml"
    assert cli("init", "survival", "--out", study).exit_code == 0
    assert cli("init", "survival", "--out", study).exit_code == 2
    table = table.rename(columns={"days": "os_days", "dead": "os_event"}).assign(cohort="one")
    table[:30].to_csv(tmp_path / "cohort.csv", index=False)
    for_images = ("source", "encoder", "tile_px", "mpp")
    lines = [line for line in study.read_text().splitlines() if not line.startswith(for_images)]
    study.write_text("\n".join(['source = "bags"', *lines]))
    done = cli("run", study, "--size", 16, "--epochs", 1, "--folds", 2)
    assert done.exit_code == 0, done.stderr
    models = set(pd.read_csv(tmp_path / "results/metrics.csv")["model"])
    assert models == {"abmil", "transmil", "dsmil", "cox"}


def test_kidney_survival_matches_the_reference_and_its_site_is_called_out(data, tmp_path):
    with h5py.File(data / "bags/hipt_tcga/rcc.h5") as file:
        bags = write_bags(tmp_path / "bags", {name: file[name][()] for name in file})
    options = {"time": "os_days", "event": "os_event", "where": "cohort=KIRC", "split": "fold"}
    result = coverslip.run(
        bags, data / "bags/hipt_tcga/rcc.csv", site="site", out=tmp_path / "out", **options
    )
    assert min(metric(result, "c_index", model) for model in ("cox", "abmil")) >= 0.68
    assert metric(result, "c_index", "site-only") == pytest.approx(0.64, abs=0.01)
    assert "Site alone predicts" in result.warnings[0]


def test_a_patient_of_unknown_site_is_on_neither_side(run, table):
    table.loc[:4, "site"] = None
    for options in ({"external": "site!=A"}, {"site": "site", "leave_site_out": True}):
        result = run(table, model="cox", **SURVIVAL | options)
        assert sorted(reasons(result)) == list(table["patient"][:5]) and len(result.patients) == 85


def test_what_cannot_be_ranked_is_said_and_does_not_narrow_the_interval(run, table):
    table["site"] = np.where(table.index < 12, "mixed", table["label"] + table["site"])
    result = run(table, target="label", model="logistic", site="site", leave_site_out=True)
    assert "Only 12 of them" in result.summary and "87% of the samples" in result.warnings[0]
    assert result.metrics["ci_low"][0] < 0.7
    result = run(table, target="label", model="logistic", external="site=noA")
    assert "test set of label lacks two classes" in result.warnings[0]


def test_a_covariate_called_time_leaves_the_survival_times_alone(run, table):
    table = table.rename(columns={"noise": "time"})
    result = run(table, target="label", model=["logistic", "cox"], covariate="time", **SURVIVAL)
    assert np.allclose(result.patients[["time", "time_column"]], table[["days", "time"]])


def test_oddly_typed_numbers_never_become_levels(run, table, tmp_path):
    options = SURVIVAL | {"model": "cox", "covariate": "noise"}
    noise = table["noise"].round(2).astype(str)
    table.assign(noise=noise.str.replace("-", "\u2212")).to_csv(tmp_path / "t.csv", index=False)
    assert np.allclose(run(tmp_path / "t.csv", **options).patients["noise"], noise.astype(float))
    with pytest.raises(CoverslipError, match="needs plain numbers"):
        run(table.assign(noise=noise.str.replace(r"-(.*)", r"(\1)", regex=True)), **options)
