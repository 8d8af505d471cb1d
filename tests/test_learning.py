import h5py
import numpy as np
import pandas as pd
import pytest
from builders import ONE_FIT, auroc, bag_cohort, write_bags
from hypothesis import given
from hypothesis import strategies as st

import coverslip
from coverslip.learn.splits import deal_folds


def run(tmp_path, table, **options):
    options = ONE_FIT | options
    return coverslip.run(tmp_path / "bags", table, target="label", out=tmp_path / "out", **options)


@given(seed=st.integers(0, 10**6), folds=st.integers(2, 6), classes=st.integers(2, 4))
def test_folds_keep_patients_whole_and_classes_even_in_any_order(seed, folds, classes):
    rng = np.random.default_rng(seed)
    label_of = rng.integers(0, classes, 60)
    patients = rng.permutation(np.repeat(np.arange(60), rng.integers(1, 4, 60)))
    fold = deal_folds(label_of[patients], patients, folds, seed)
    rows = pd.DataFrame({"patient": patients, "label": label_of[patients], "fold": fold})
    assert rows.groupby("patient")["fold"].nunique().max() == 1
    spread = pd.crosstab(*(rows.drop_duplicates("patient")[c] for c in ("label", "fold")))
    assert (spread.max(axis=1) - spread.min(axis=1)).max() <= 1
    backwards = deal_folds(label_of[patients][::-1], patients[::-1], folds, seed)
    assert np.array_equal(backwards[::-1], fold)


def test_features_that_only_identify_the_patient_give_chance(tmp_path):
    rng, bags, rows = np.random.default_rng(0), {}, []
    for patient in range(200):
        identity, label = rng.normal(size=128), rng.choice(["a", "b"])
        for slide in range(4):
            bags[name := f"{patient}-{slide}"] = rng.normal(identity, 0.05, (5, 128))
            rows.append((name, patient, label))
    write_bags(tmp_path / "bags", bags)
    table = pd.DataFrame(rows, columns=["slide", "patient", "label"])
    result = run(tmp_path, table)
    assert [auroc(result, m) for m in ("abmil", "logistic")] == pytest.approx([0.5, 0.5], abs=0.1)
    # The same data does show the leak once slides pass for patients.
    assert auroc(run(tmp_path, table, patient="slide", model="logistic"), "logistic") > 0.8


def test_a_folds_labels_do_not_reach_its_own_predictions(tmp_path):
    table = bag_cohort(tmp_path / "bags", patients=36, slides=2)
    tuned = {"split": "fold", "inner_folds": 2, "damp": [0, 2], "epochs": 4}
    before = run(tmp_path, table, **tuned).predictions
    table.loc[table["fold"] == 1, "label"] = np.repeat(["yes"] * 10 + ["no"] * 2, 2)
    after = run(tmp_path, table, **tuned).predictions
    own, columns = before["fold"] == 1, ["sample", "predicted", "prob_yes"]
    pd.testing.assert_frame_equal(before[own][columns], after[own][columns], check_exact=True)
    assert not np.allclose(before[~own]["prob_yes"], after[~own]["prob_yes"])


def test_a_test_set_is_scored_by_the_saved_model_which_never_saw_it(tmp_path):
    table = bag_cohort(tmp_path / "bags", patients=48)
    table["part"] = np.repeat(["Train", "Train", "val", "test"], 12)
    first = run(tmp_path, table, split="part", model="abmil")
    assert auroc(first, "abmil", "test") > 0.9
    tested = first.predictions.query("split == 'test'")
    assert list(tested["sample"]) == list(table["slide"][36:])
    table.loc[36:, "label"] = table["label"][36:].to_numpy()[::-1]
    run(tmp_path, table, split="part", model="abmil")
    again = coverslip.predict(tmp_path / "out", tmp_path / "bags", out=tmp_path / "new").predictions
    assert np.allclose(again["prob_yes"][36:], tested["prob_yes"], atol=1e-5)


def test_attention_finds_rare_tiles_that_the_mean_dilutes(tmp_path):
    rng = np.random.default_rng(0)
    bags = {f"s{i}": rng.normal(size=(300, 16)).astype(np.float32) for i in range(120)}
    for name in list(bags)[::2]:
        bags[name][:2, :4] += 5
    write_bags(tmp_path / "bags", bags)
    result = run(tmp_path, pd.DataFrame({"patient": list(bags), "label": [1, 0] * 60}), folds=3)
    assert auroc(result, "abmil") > 0.95 > auroc(result, "logistic")


def test_a_rare_class_is_called_and_its_probability_is_not_inflated(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(400) % 10 == 0
    bags = {f"s{i}": rng.normal(0.35 * label, 1, (4, 6)) for i, label in enumerate(labels)}
    write_bags(tmp_path / "bags", bags)
    table = pd.DataFrame({"patient": list(bags), "label": np.where(labels, "rare", "usual")})
    result = run(tmp_path, table, folds=3)
    assert result.metrics.query("metric == 'sensitivity'")["value"].min() > 0.5
    assert result.predictions.groupby("model")["prob_rare"].mean().between(0.06, 0.15).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fold": [0, 1] * 30}, r"30 patients on two sides \(p000"),
        ({"fold": "a"}, "two or more fold numbers"),
        ({"fold": np.repeat([0, 1] * 14 + [0, 0], 2)}, "too few patients.*without fold 0"),
    ],
)
def test_unsound_splits_are_refused(tmp_path, change, message):
    table = bag_cohort(tmp_path / "bags", slides=2)
    with pytest.raises(coverslip.CoverslipError, match=message):
        run(tmp_path, table.assign(**change), split="fold")


def test_lung_subtype_matches_the_published_attention_model(data, tmp_path):
    with h5py.File(data / "bags/hipt_tcga/nsclc.h5") as file:
        bags = write_bags(tmp_path / "bags", {name: file[name][()] for name in file})
    table = data / "bags/hipt_tcga/nsclc.csv"
    result = coverslip.run(
        bags, table, target="subtype", split="fold", site="site", out=tmp_path / "out"
    )
    assert "holds one class only" in result.warnings[0]
    assert result.warnings[0] in result.report.read_text()
    assert len(result.predictions) == 2 * 958
    print(f"abmil {auroc(result, 'abmil'):.4f}, logistic {auroc(result, 'logistic'):.4f}")
    assert auroc(result, "abmil") >= 0.94
