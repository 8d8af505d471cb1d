"""The probes, their remedies for unequal classes, and the ranking of encoders."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from builders import graded_cohort, metric, stored_vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import coverslip
from coverslip.learn.imbalance import resample, sample_weights
from coverslip.learn.linear import apply_linear, fit_linear
from coverslip.learn.objectives import CrossEntropy
from coverslip.stats.truth import Truth
from coverslip.stats.umap import umap

GRADES = {"target": "grade", "order": "0,1,2,3"}
PROBES = ["logistic", "knn", "linear", "mlp"]


def run(folder, table, **options):
    options = GRADES | {"split": "fold", "out": folder / "out", "encoder": "wide"} | options
    return coverslip.run(folder / "vectors", table, **options)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    table = graded_cohort(folder / "vectors", [("wide", 24), ("narrow", 8)], patients=45)
    models = [*PROBES, "mlp+ordinal"]
    remedies = "weights,class-balanced,focal,resample,none"
    return (
        table,
        folder,
        run(folder, table, encoder=["narrow", "wide"], model=models, imbalance=remedies),
    )


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    classes=st.integers(2, 5),
    width=st.sampled_from([1, 6, 90]),
    signal=st.sampled_from([0.3, 5]),
    remedy=st.sampled_from(["weights", "none"]),
)
def test_logistic_is_scikit_learns(seed, classes, width, signal, remedy):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(20) % classes, rng.integers(0, 2, 40)]
    vectors = rng.normal(size=(60, width)) + signal * rng.normal(size=(classes, width))[labels]
    vectors = (vectors + 3 * rng.normal(size=(60, 1)) + 50).astype(np.float32)
    truth = Truth.of_classes(labels, classes)
    fitted = fit_linear(vectors.copy(), truth, np.arange(60), 0, remedy=remedy)
    (penalty,) = (trial["penalty"] for trial in fitted.trials if trial["chosen"])
    weights = "balanced" if remedy == "weights" else None
    theirs = LogisticRegression(C=1 / penalty, class_weight=weights, tol=1e-9, max_iter=10**4)
    expected = make_pipeline(StandardScaler(), theirs).fit(vectors.astype(float), labels)
    chances = torch.tensor(apply_linear(fitted.tensors, vectors)).softmax(dim=1)
    assert np.allclose(chances, expected.predict_proba(vectors), atol=3e-3)


def test_knn_is_scikit_learns(study):
    table, folder, result = study
    with h5py.File(folder / "vectors/wide.h5") as file:
        vectors, held = file["features"][()], (table["fold"] == 1).to_numpy()
    theirs = KNeighborsClassifier(20, metric="cosine").fit(vectors[~held], table["grade"][~held])
    rows = result.predictions.query("encoder == 'wide' and fold == 1")
    for model in ("knn", "knn+none"):
        ours = rows[rows["model"] == model].filter(like="prob_").to_numpy()
        expected = theirs.predict_proba(vectors[held])
        assert np.allclose(ours, expected, atol=1e-4)
        assert len(set(ours[:, 0])) == len(set(expected[:, 0]))  # equal votes stay tied
    plain = rows[rows["model"] == "knn+none"]
    assert np.array_equal(plain["predicted"].astype(int), theirs.predict(vectors[held]))


def test_every_remedy_is_its_own_model_and_learns(study):
    result = study[2]
    values = result.metrics.query("encoder == 'wide'").pivot(index="model", columns="metric")[
        "value"
    ]
    assert len(values) == 3 + 3 + 5 + 5 + 1 and values["auroc"].min() > 0.7
    assert values["brier"].nunique() >= 15  # the three of knn share their probabilities
    calls = result.predictions.query("encoder == 'narrow' and predicted == '3'")["model"]
    for probe in ("logistic", "knn"):
        assert (calls == probe).sum() > 1.5 * (calls == f"{probe}+none").sum()
    rare = result.predictions.query("encoder == 'narrow'").groupby("model")["prob_3"].mean()
    assert rare.between(0.08, 0.23).all()


def test_weights_resampling_and_the_focal_loss_follow_their_formulas():
    labels = np.repeat([0, 1], [900, 100])
    effective = (1 - 0.999 ** np.array([900, 100])) / (1 - 0.999)
    weights = sample_weights(labels, "class-balanced")
    assert weights[-1] / weights[0] == pytest.approx(effective[0] / effective[1])
    assert labels[resample(labels, np.random.default_rng(0))].mean() == pytest.approx(0.5, abs=0.05)
    focal = CrossEntropy(Truth.of_classes(labels, 2), torch.device("cpu"), "focal")
    loss = focal.loss(torch.tensor([[0.7, 0.3]]).log(), torch.tensor([999]))
    assert loss.item() == pytest.approx(-5 * 0.7**2 * np.log(0.3))


def test_the_ranking_tells_encoders_apart_and_classes_match_scikit_learn(study):
    result = study[2]
    means = result.ranking.query("model == '(mean)' and metric == 'qwk'").set_index("encoder")
    assert means["verdict"].to_dict() == {"wide": "best", "narrow": "worse"}
    assert means["width"].to_dict() == {"wide": 24, "narrow": 8}
    own = result.metrics.query("encoder == 'wide' and metric == 'qwk'")
    assert means.loc["wide", "value"] == pytest.approx(own["value"].mean())
    assert "not separable" in set(result.ranking.query("encoder == 'wide'")["verdict"])
    rows = result.predictions.query("encoder == 'wide' and model == 'mlp'")
    precision, recall, *_ = sk.precision_recall_fscore_support(rows["label"], rows["predicted"])
    classes = pd.read_csv(result.out / "classes.csv").query("encoder == 'wide' and model == 'mlp'")
    assert np.allclose(classes[["precision", "recall"]].T, [precision, recall])
    for name in ("encoders", "confusions", "embedding"):
        assert (result.out / f"figures/grade-{name}.svg").exists()


def test_a_saved_variant_predicts_from_its_own_encoders_file(study, tmp_path):
    _, folder, result = study
    options = {"encoder": "narrow", "model": "MLP+focal", "out": tmp_path}
    rows = coverslip.predict(result.out, folder / "vectors", **options).predictions
    assert rows["seen_in_training"].all() and set(rows["model"]) == {"mlp+focal"}
    with pytest.raises(coverslip.CoverslipError, match="width 24 against 8"):
        coverslip.predict(result.out, folder / "vectors/wide.h5", **options)


def test_no_probe_sees_its_test_patients(tmp_path):
    table = graded_cohort(tmp_path / "vectors", each=3)
    before = run(tmp_path, table, epochs=3).predictions
    own = table["fold"] == 1
    table.loc[own, "grade"] = table["grade"][own].to_numpy()[::-1]
    after = run(tmp_path, table, epochs=3).predictions
    same = np.isclose(before["prob_0"], after["prob_0"], rtol=0, atol=1e-12)
    assert list(before["model"].unique()) == PROBES
    assert same[before["fold"] == 1].all() and same[before["fold"] != 1].mean() < 0.2


def test_merged_grades_equal_a_table_merged_by_hand(tmp_path):
    table = graded_cohort(tmp_path / "vectors", each=3)
    merged = run(tmp_path, table, model="logistic", merge=["Low=0,1", "high = 3"])
    by_hand = table.assign(grade=table["grade"].map({0: "Low", 1: "Low", 2: "2", 3: "high"}))
    expected = run(tmp_path, by_hand, model="logistic", order="low,2,high", out=tmp_path / "hand")
    pd.testing.assert_frame_equal(merged.predictions, expected.predictions)
    new = graded_cohort(tmp_path / "new", each=3, seed=1).assign(
        patient=lambda t: "n" + t["patient"]
    )
    assert (
        metric(
            coverslip.predict(merged.out, tmp_path / "new", new, out=tmp_path / "p"),
            "qwk",
            "logistic",
            "test",
        )
        > 0.5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merge": "odd=1,3"}, "not neighbours"),
        ({"merge": "high=2,4"}, "no class '4' to --merge"),
        ({"merge": ["a=0,1", "b=1,2"]}, "each class once"),
        ({"model": "knn+focal"}, r"Choose from knn, knn\+class-balanced, knn\+none"),
        ({"model": "mlp+ordinal", "order": None}, "Give --order"),
        ({"encoder": ["wide", "uni"]}, "0 folders or files of features named uni"),
        ({"rater": "grade"}, "Give another --rater"),
        ({"rater": "patient"}, "the rater 'patient' gives 'p0'"),
    ],
)
def test_unsound_settings_are_refused(tmp_path, options, message):
    with pytest.raises(coverslip.CoverslipError, match=message):
        run(tmp_path, graded_cohort(tmp_path / "vectors"), **options)


def test_the_map_keeps_neighbours_together():
    rng = np.random.default_rng(0)
    group = np.arange(400) % 8
    vectors = rng.normal(size=(400, 30)) + 1.5 * rng.normal(size=(8, 30))[group]
    points = umap(vectors, 0)
    assert trustworthiness(vectors, points) > 0.93 and sk.silhouette_score(points, group) > 0.7


def test_colorectal_grades_match_scikit_learn_on_the_same_folds(data, tmp_path):
    patches, encoders = data / "patches/ebhi", ["dinov2-small", "resnet18"]
    options = GRADES | {"patient": "case_id", "encoder": encoders, "out": tmp_path}
    result = coverslip.run(patches, patches / "labels.csv", **options)
    for encoder in encoders:
        rows = result.predictions.query("encoder == @encoder and model == 'logistic'")
        assert rows.groupby("patient")["fold"].nunique().max() == 1 and len(rows) == 1095
        stored = stored_vectors(next((tmp_path / "features").glob(f"{encoder}*")))
        vectors, labels = np.stack([stored[s] for s in rows["sample"]]), rows["label"].astype(int)
        calls, aurocs = np.zeros(len(rows), int), []
        for held in (rows["fold"].to_numpy() == fold for fold in range(5)):
            model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
            chances = model.fit(vectors[~held], labels[~held]).predict_proba(vectors[held])
            calls[held] = chances.argmax(axis=1)
            aurocs.append(sk.roc_auc_score(labels[held], chances, multi_class="ovr"))
        theirs = {
            "qwk": sk.cohen_kappa_score(labels, calls, weights="quadratic"),
            "balanced_accuracy": sk.balanced_accuracy_score(labels, calls),
            "auroc": np.mean(aurocs),
        }
        ours = result.metrics.query("encoder == @encoder and model == 'logistic'")
        for name, value in ours.set_index("metric")["value"][list(theirs)].items():
            print(f"{encoder} {name}: Coverslip {value:.3f}, scikit-learn {theirs[name]:.3f}")
            assert theirs[name] - 0.01 <= value < 0.975
    means = result.ranking.query("model == '(mean)' and metric == 'auroc'")
    assert list(means["verdict"]) == ["best", "worse"]
    assert result.report.read_text().count('alt="A patch"') == 18
