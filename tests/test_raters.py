import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from builders import graded_cohort
from sklearn.metrics import cohen_kappa_score, f1_score
from statsmodels.stats.inter_rater import cohens_kappa

import coverslip
from coverslip.stats.raters import excess_errors


def simulate(rng, effect, patients=49):
    """Patients differ in their errors and in their disputes, which an unclustered test mistakes."""
    patient = np.repeat(np.arange(patients), rng.integers(2, 38, patients))
    disputed = rng.random(len(patient)) < rng.beta(1.5, 4.5, patients)[patient]
    errors = rng.random(len(patient)) < rng.beta(1, 3, patients)[patient] + effect * disputed
    return errors, disputed, patient, np.zeros(len(patient))


def test_the_rater_test_is_statsmodels_score_test():
    errors, disputed, patient, _ = simulate(rng := np.random.default_rng(0), 0.05)
    strata = rng.integers(0, 3, len(errors))
    found, null = excess_errors(errors, disputed, patient, strata), np.eye(3)[strata]

    def oracle(difference):
        y = errors - difference * disputed
        whole, without = (sm.GEE(y, x, patient) for x in (np.c_[null, disputed], null))
        return whole.compare_score_test(without.fit())["p-value"]

    assert found.difference == pytest.approx(
        sm.OLS(errors * 1.0, np.c_[disputed, null]).fit().params[0]
    )
    assert found.p == pytest.approx(oracle(0.0), rel=1e-4)
    assert [oracle(found.ci_low), oracle(found.ci_high)] == pytest.approx([0.05, 0.05], rel=1e-3)


def test_the_rater_test_keeps_its_level_and_finds_an_effect():
    rng = np.random.default_rng(0)
    assert 0.03 < np.mean([excess_errors(*simulate(rng, 0)).p < 0.05 for _ in range(1000)]) < 0.07
    assert np.mean([excess_errors(*simulate(rng, 0.15)).p < 0.05 for _ in range(200)]) > 0.8


def test_simulated_raters_through_a_run(tmp_path):
    table = graded_cohort(tmp_path / "vectors", patients=40)
    rng, truth = np.random.default_rng(1), table["grade"].copy()
    # The first rater slips on a fifth of the patches, so the model errs where the two disagree.
    table["grade"] = np.where(rng.random(len(table)) < 0.2, (truth + 2) % 4, truth)
    table["Second"] = truth.astype(float).mask(table.index < 10)
    options = {"target": "grade", "order": [0, 1, 2, 3], "model": "logistic", "repeats": 2}
    result = coverslip.run(
        tmp_path / "vectors/wide.h5", table, rater="second", out=tmp_path / "o", **options
    )
    found = pd.read_csv(result.out / "raters.csv").set_index(["first", "second", "metric", "of"])
    between, both = found.sort_index().loc["grade", "Second"], table.dropna()
    counts = pd.crosstab(both["grade"], both["Second"]).to_numpy()
    assert between.loc[("kappa", "all"), "value"] == pytest.approx(cohens_kappa(counts).kappa)
    assert between.loc[("qwk", "all"), "value"] == pytest.approx(
        cohens_kappa(counts, wt="quadratic").kappa
    )
    specific = f1_score(both["grade"], both["Second"], average=None)
    assert np.allclose(between.loc["agreement"].loc[list("0123"), "value"], specific)
    assert set(between["samples"]) == {230}
    rows = result.predictions.merge(both, left_on="sample", right_on="patch")
    expected = cohen_kappa_score(rows["Second"], rows["predicted"].astype(int))
    assert found.loc[("Second", "logistic on features", "kappa", "all"), "value"] == pytest.approx(
        expected
    )
    assert (pd.read_csv(result.out / "rater_errors.csv")["ci_low"] > 0.2).all()
    assert "Errors gather where the raters disagree" in result.report.read_text()
