import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from statsmodels.stats.multitest import multipletests

from coverslip.stats.calibration import calibration
from coverslip.stats.comparisons import beats_chance, difference, holm
from coverslip.stats.held_out import HeldOut
from coverslip.stats.intervals import score, score_within
from coverslip.stats.truth import Truth


def binary(labels, scores, patients=None, folds=None):
    chances = softmax(np.stack([0 * scores, scores], axis=1), axis=1)
    return HeldOut(
        truth=Truth.of_classes(labels, 2),
        scores=chances,
        predicted=chances.argmax(axis=1),
        patients=np.arange(len(labels)) if patients is None else patients,
        folds=np.zeros(len(labels), int) if folds is None else folds,
        positive=1,
    )


def auroc_row(held_out, resamples=300):
    return score(held_out, 0, resamples).table.set_index("metric").loc["auroc"]


@given(seed=st.integers(0, 10**6), classes=st.integers(2, 4))
def test_weighted_metrics_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    labels, predicted = np.arange(40) % classes, rng.integers(0, classes, 40)
    chances = softmax(rng.integers(0, 3, (40, classes)), axis=1)  # with many ties
    weights, scored = rng.integers(1, 4, 40) * 1.0, [1] if classes == 2 else list(range(classes))
    held_out = HeldOut(
        truth=Truth.of_classes(labels, classes, ordered=True),
        scores=chances,
        predicted=predicted,
        patients=labels,
        folds=0 * labels,
        positive=1 if classes == 2 else None,
    )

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
        "adjacent_errors": np.average(
            (abs(labels - predicted) == 1)[labels != predicted],
            weights=weights[labels != predicted],
        ),
        "balanced_accuracy": sk.balanced_accuracy_score(**calls),
        "f1": sk.f1_score(**calls, labels=scored, average="macro"),
        "sensitivity": sk.recall_score(**calls, labels=scored, average="macro"),
        "specificity": np.mean(negatives),
        "qwk": sk.cohen_kappa_score(labels, predicted, weights="quadratic", sample_weight=weights),
        "mae": sk.mean_absolute_error(**calls),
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
        rejected.append(difference(*results).p < 0.05)
    assert 0.92 <= np.mean(covered) <= 0.98 and np.mean(rejected) <= 0.08


@given(seed=st.integers(0, 10**6))
def test_metrics_of_a_number_are_scikit_learns(seed):
    rng, rows = np.random.default_rng(seed), np.arange(30)
    (values, predicted), weights = rng.normal(1000, 5, (2, 30)), rng.integers(1, 4, 30)
    truth = Truth("number", values, rows >= 0)
    held_out = HeldOut(truth=truth, scores=predicted, patients=rows, folds=0 * rows)
    copies = np.repeat(values, weights), np.repeat(predicted, weights)
    expected = {"pearson": np.corrcoef(*copies)[0, 1], "r2": sk.r2_score(*copies)}
    expected |= {
        "mae": sk.mean_absolute_error(*copies),
        "rmse": sk.root_mean_squared_error(*copies),
    }
    found = held_out.metrics(weights[None] * 1.0)
    assert {name: value.item() for name, value in found.items()} == pytest.approx(expected)


@settings(max_examples=10)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holms_correction_is_statsmodels(p_values):
    assert holm(np.array(p_values)) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_the_best_of_many_needs_more_to_beat_chance():
    labels = np.arange(100) % 2
    scores = score(binary(labels, np.random.default_rng(1).normal(0.55 * labels)), 0)
    assert beats_chance(scores) and not beats_chance(scores, tried=100)


def test_a_score_that_only_knows_the_site_is_at_chance_within_sites():
    rng, sites = np.random.default_rng(0), np.arange(600) % 2
    labels = (rng.random(600) < 0.15 + 0.7 * sites) * 1
    held_out = binary(labels, rng.normal(4 * sites))
    within = score_within(held_out, sites, 0)
    assert score(held_out, 0).main.value > 0.8 and within.ci_low < 0.5 < within.ci_high
    assert np.isnan(score_within(held_out, labels, 0).value)


def test_calibration_is_scikit_learns():
    labels = np.arange(500) % 2
    held_out = binary(labels, np.random.default_rng(0).normal(labels))
    chances = held_out.scores[:, 1]
    expected = calibration_curve(labels, chances, n_bins=10, strategy="quantile")
    assert np.allclose(calibration(held_out, chances, 1)[["observed", "predicted"]].T, expected)


@pytest.mark.parametrize("patients", [2, 3, 5, 30])
def test_a_correlation_of_noise_seldom_beats_chance_however_few_the_patients(patients):
    rng, rows, claims = np.random.default_rng(0), np.arange(patients), []
    for values, predicted in rng.normal(size=(200, 2, patients)):
        truth = Truth("number", values, rows >= 0)
        held_out = HeldOut(truth=truth, scores=predicted, patients=rows, folds=0 * rows)
        claims.append(beats_chance(score(held_out, 0, 50)))
    assert np.mean(claims) <= 0.05


def test_one_misranked_pair_does_not_blow_up_the_interval():
    labels, folds = np.arange(30) % 2, np.arange(30) // 6
    scores = np.r_[1.5, 1, labels[2:] * 2.0]
    assert 0.55 < auroc_row(binary(labels, scores, folds=folds))["ci_low"] < 0.8
