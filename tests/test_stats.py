import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics as sk

from coverslip.stats.intervals import HeldOut, auroc_difference, score


def binary(labels, scores, patients=None, folds=None):
    chances = softmax(np.stack([0 * scores, scores], axis=1), axis=1)
    patients = np.arange(len(labels)) if patients is None else patients
    folds = np.zeros(len(labels), int) if folds is None else folds
    return HeldOut(labels, chances.argmax(axis=1), chances, patients, folds, positive=1)


def auroc_row(held_out, resamples=300):
    return score(held_out, 0, resamples).table.set_index("metric").loc["auroc"]


@given(seed=st.integers(0, 10**6), classes=st.integers(2, 4))
def test_weighted_metrics_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    labels, predicted = np.arange(40) % classes, rng.integers(0, classes, 40)
    chances = softmax(rng.integers(0, 3, (40, classes)), axis=1)  # with many ties
    weights, scored = rng.integers(1, 4, 40) * 1.0, [1] if classes == 2 else list(range(classes))
    held_out = HeldOut(labels, predicted, chances, labels, 0 * labels, 1 if classes == 2 else None)

    def per_class(metric):
        return np.mean([metric(labels == c, chances[:, c], sample_weight=weights) for c in scored])

    calls = {"y_true": labels, "y_pred": predicted, "sample_weight": weights}
    negatives = [
        sk.recall_score(labels != c, predicted != c, sample_weight=weights) for c in scored
    ]
    expected = {
        "auroc": per_class(sk.roc_auc_score),
        "auprc": per_class(sk.average_precision_score),
        "brier": per_class(sk.brier_score_loss),
        "accuracy": sk.accuracy_score(**calls),
        "balanced_accuracy": sk.balanced_accuracy_score(**calls),
        "f1": sk.f1_score(**calls, labels=scored, average="macro"),
        "sensitivity": sk.recall_score(**calls, labels=scored, average="macro"),
        "specificity": np.mean(negatives),
    }
    found = {name: value.item() for name, value in held_out.metrics(weights[None]).items()}
    assert found == pytest.approx(expected)


def test_auroc_is_the_mean_within_folds_whatever_their_scales():
    rng = np.random.default_rng(0)
    labels, folds = np.arange(90) % 2, np.arange(90) // 30
    scores = rng.normal(labels)
    each = [sk.roc_auc_score(labels[folds == f], scores[folds == f]) for f in range(3)]
    row = auroc_row(binary(labels, scores + 3 * folds, folds=folds))
    assert (row["value"], row["fold_sd"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)))


def test_one_class_is_undefined_not_a_half():
    assert auroc_row(binary(np.ones(10, int), np.arange(10.0))).isna().all()


def test_copying_each_patients_slides_does_not_narrow_the_interval():
    labels, patients = np.arange(60) % 2, np.arange(60)
    scores = np.random.default_rng(0).normal(labels)
    copies = binary(*(np.repeat(values, 8) for values in (labels, scores, patients)))
    assert auroc_row(copies)[:3].tolist() == pytest.approx(auroc_row(binary(labels, scores))[:3])


def test_a_perfect_score_on_few_patients_is_still_uncertain():
    labels = np.arange(20) % 2
    assert 0.6 < auroc_row(binary(labels, labels * 1.0))["ci_low"] < 0.85


def test_test_set_intervals_cover_the_true_auroc():
    rng, labels, truth = np.random.default_rng(0), np.arange(80) % 2, norm.cdf(1.5 / np.sqrt(2))
    rows = [auroc_row(binary(labels, rng.normal(1.5 * labels))) for _ in range(300)]
    assert 0.92 <= np.mean([row["ci_low"] <= truth <= row["ci_high"] for row in rows]) <= 0.98


def test_cross_validated_intervals_cover_chance_when_there_is_no_signal():
    rng, labels, folds = np.random.default_rng(0), np.arange(100) % 2, np.arange(100) // 20
    covered, rejected = [], []
    for _ in range(300):
        results = []
        for vectors in rng.normal(size=(2, 100, 20)):
            directions = np.stack(
                [(2 * labels - 1)[folds != f] @ vectors[folds != f] for f in range(5)]
            )
            held_out = binary(labels, (vectors * directions[folds]).sum(axis=1) / 50, folds=folds)
            results.append(score(held_out, 0, 200))
        row = results[0].table.iloc[0]
        covered.append(row["ci_low"] <= 0.5 <= row["ci_high"])
        _, low, high = auroc_difference(*results)
        rejected.append(not low <= 0 <= high)
    assert 0.92 <= np.mean(covered) <= 0.98 and np.mean(rejected) <= 0.08
