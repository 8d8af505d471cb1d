import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from coverslip.stats.cox import PartialLikelihood, fit_cox
from coverslip.stats.held_out import HeldOut
from coverslip.stats.intervals import score
from coverslip.stats.risk_groups import compare_groups
from coverslip.stats.survival import Follow, concordant_pairs, kaplan_meier, log_rank
from coverslip.stats.truth import Truth

# The expected figures are from R's survival 3.8 and scikit-survival 0.28.
TIME = np.array([2, 3, 3, 5, 6, 6, 8, 9, 11, 12.0])
EVENT = np.array([1, 1, 1, 0, 1, 0, 1, 0, 1, 0], bool)
RISK = np.array([2, 1.5, 0.5, 1, 1, -0.5, 0, 0.5, -1, 0])
ONCE = np.ones((1, 10))


def cohort(seed, size=60):
    """With many tied times and risks."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-2, 3, (size, 3)) / 2
    return np.ceil(rng.exponential(6 * np.exp(-x[:, 0]))), rng.random(size) < 0.7, x


@pytest.mark.parametrize(
    ("efron", "expected"),
    [
        (True, [1.602357, 0.825169, -10.450452, -7.916227]),
        (False, [1.535386, 0.808401, -10.568235, -8.182681]),
    ],
)
def test_cox_gives_the_worked_example(efron, expected):
    likelihood = PartialLikelihood(TIME, EVENT, efron=efron)
    fit = fit_cox(RISK[:, None], likelihood)
    found = [*fit.beta, *fit.errors, likelihood.value(0 * RISK), fit.log_likelihood]
    assert found == pytest.approx(expected, abs=1e-6)


def test_concordance_and_log_rank_give_the_worked_example():
    uncensored = kaplan_meier(TIME, EVENT, of_censoring=True)
    for limit, in_r, in_scikit_survival in ((10, 0.842753, 0.857797), (99, 0.744325, 0.766172)):
        found = Follow(uncensored, limit, 5).metrics(TIME, EVENT, RISK, ONCE)
        assert [*found["c_index"], *found["uno_c"]] == pytest.approx([0.84375, in_r], abs=1e-6)
        weights = (limit > TIME) / np.maximum(uncensored.at(TIME), 1e-9) ** 2
        right, pairs = concordant_pairs(TIME, EVENT, RISK, ONCE, weights)
        assert right / pairs == pytest.approx(in_scikit_survival, abs=1e-6)
    groups = compare_groups(TIME, EVENT, RISK > 0.5, widening=1)
    assert [groups["log_rank"], groups["p"]] == pytest.approx([4.065123, 0.043777], abs=1e-6)


@given(seed=st.integers(0, 10**6))
def test_cox_kaplan_meier_and_log_rank_are_statsmodels(seed):
    time, event, x = cohort(seed)
    ours, theirs = (
        fit_cox(x, PartialLikelihood(time, event)),
        PHReg(time, x, event, ties="efron").fit(),
    )
    assert np.allclose([ours.beta, ours.errors], [theirs.params, theirs.bse], atol=1e-5)
    curve, expected = kaplan_meier(time, event), SurvfuncRight(time, event)
    assert np.allclose(curve.at(expected.surv_times), expected.surv_prob)
    alive = np.isin(curve.times, expected.surv_times) & (curve.values > 0)
    errors = curve.values[alive] * np.sqrt(curve.log_variance[alive])
    assert np.allclose(errors, expected.surv_prob_se[: alive.sum()])
    assert log_rank(time, event, x[:, 1] > 0) == pytest.approx(
        survdiff(time, event, x[:, 1] > 0)[0]
    )


@given(seed=st.integers(0, 10**6))
def test_a_weight_counts_as_copies_of_a_patient(seed):
    time, event, x = cohort(seed, 25)
    weights = np.random.default_rng(seed).integers(0, 3, 25)
    copies = list(zip(*(np.repeat(v, weights) for v in (time, event, x[:, 0])), strict=True))
    scores = [
        (np.sign(risk - other_risk) + 1) / 2
        for when, died, risk in copies
        for other_when, other_died, other_risk in copies
        if died and (when < other_when or (when == other_when and not other_died))
    ]
    found = concordant_pairs(time, event, x[:, 0], weights[None] * 1.0)
    assert found[:, 0].tolist() == [sum(scores), len(scores)]


def test_the_time_dependent_auc_sees_through_censoring():
    rng, risk = np.random.default_rng(0), np.random.default_rng(1).normal(size=6000)
    death, loss = rng.exponential(np.exp(-risk)), rng.exponential(0.7, 6000)
    time, event = np.minimum(death, loss), death < loss
    found = Follow.of(time, event, 1.0).metrics(time, event, risk, np.ones((1, 6000)))
    assert found["time_auc"].item() == pytest.approx(roc_auc_score(death <= 1, risk), abs=0.012)


def test_a_constant_added_to_one_folds_risks_changes_nothing():
    (time, event, x), folds = cohort(0), np.arange(60) % 3
    facts = {"truth": Truth("survival", time, event), "patients": np.arange(60), "folds": folds}
    facts["follow"] = Follow.of(time, event, None)
    tables = [score(HeldOut(scores=x[:, 0] + step * folds, **facts), 0).table for step in (0, 8)]
    assert tables[0].equals(tables[1]) and tables[0]["value"][0] > 0.6


def test_a_group_with_no_event_has_no_hazard_ratio():
    assert np.isnan(compare_groups(TIME, EVENT, EVENT, widening=1)["hr"])
