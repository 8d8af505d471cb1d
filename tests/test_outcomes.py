import numpy as np
import pandas as pd
import pytest
from builders import cli
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

import coverslip
from coverslip.stats.survival import log_rank
from coverslip.workflows import outcomes as workflow

LUNG = {"time": "time", "event": "status", "event_value": 2}
PORTAL = {
    "time": "OS_MONTHS",
    "event": "OS_STATUS",
    "covariate": ["AGE", "SEX"],
    "baseline": "SEX=female",
}
COLON = {"time": "time", "event": "status", "where": "etype=2", "baseline": "rx=Obs"}
FITS = {
    "lung": ("r_survival/lung.csv", LUNG | {"covariate": ["age", "sex", "ph.ecog"]}),
    "strata": ("r_survival/lung.csv", LUNG | {"covariate": ["age", "ph.ecog"], "strata": "sex"}),
    "colon": (
        "r_survival/colon.csv",
        COLON | {"covariate": ["rx", "sex", "age", "node4", "obstruct"]},
    ),
    "cbioportal_paad": ("cbioportal_paad/*patient*", PORTAL),
    "cbioportal_hnsc": ("cbioportal_hnsc/*patient*", PORTAL),
    "survpath": (
        "survpath/*hnsc*",
        {
            "time": "survival_months",
            "censored": "censorship",
            "covariate": ["age", "is_female"],
            "collapse": True,
        },
    ),
}


@pytest.fixture
def analyse(tmp_path, monkeypatch):
    """Without the report's figures, which take most of the time."""
    monkeypatch.setattr(workflow, "write_outcome_page", lambda *_: None)
    return lambda table, **options: coverslip.outcomes(table, out=tmp_path / "o", **options)


def test_all_of_rs_fits_to_four_digits(data, analyse):
    fits = pd.read_csv(data / "clinical/coxph_reference.csv").groupby(["data", "formula", "ties"])
    assert len(fits) == 8
    for (name, formula, ties), expected in fits:
        pattern, options = FITS[
            "strata" if "strata" in formula else name.split("[")[0].split("/")[0]
        ]
        found = analyse(next((data / "clinical").glob(pattern)), ties=ties, **options).cox
        found = found[found["model"] == "multivariable"]
        assert list(found["term"].str.replace("=", "")) == list(expected["term"])
        ours = [
            "n",
            "events",
            "coef",
            "se",
            "hr",
            "ci_low",
            "ci_high",
            "p",
            "ph_p",
            "log_likelihood",
            "c_index",
        ]
        theirs = [*ours[:5], "lower95", "upper95", "p", "zph_p", "loglik", "concordance"]
        assert found[ours].to_numpy() == pytest.approx(expected[theirs].to_numpy(), rel=5e-5, abs=0)


@pytest.fixture
def patients():
    """The score protects only where msi is yes."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"patient": range(400), "eosinophil_front_50um": rng.gamma(2, 0.02, 400)})
    table["age"], table["msi"] = rng.integers(40, 90, 400), rng.choice(["yes", "no"], 400)
    table["stage"] = rng.choice(["I", "II", "III"], 400, p=[0.2, 0.5, 0.3])
    death = rng.exponential(
        30 * np.exp(30 * table["eosinophil_front_50um"] * (table["msi"] == "yes"))
    )
    return table.assign(months=np.minimum(death, 60).round(), dead=(death < 60) * 1)


SURVIVAL = {"time": "months", "event": "dead"}


def oracle(table, x, **options):
    return PHReg(
        table["months"], np.asarray(x, float), table["dead"], ties="efron", **options
    ).fit()


def test_every_ratio_states_its_unit(patients, analyse):
    score = "eosinophil_front_50um"
    found = analyse(patients, covariate=[score, "age", "stage"], **SURVIVAL).cox.query(
        "model == 'multivariable'"
    )
    x = np.c_[
        patients[score] / patients[score].std(),
        patients["age"],
        patients["stage"] == "I",
        patients["stage"] == "III",
    ]
    assert list(found["unit"]) == [
        f"per SD ({patients[score].std():.3g})",
        "per unit",
        "against II",
        "against II",
    ]
    assert np.allclose(found["coef"], oracle(patients, x).params, atol=1e-5)
    chosen = {"cut": f"{score}=0.05", "per": "age=10", "baseline": "stage=i"}
    found = analyse(patients, covariate=[score, "age", "stage"], **chosen, **SURVIVAL).cox[:3]
    assert list(found["unit"]) == ["over 0.05 against the rest", "per 10 units", "against I"]
    alone = [
        oracle(patients, own).params[0]
        for own in (patients[[score]] > 0.05, patients[["age"]] / 10)
    ]
    assert np.allclose(found["coef"][:2], alone, atol=1e-5)


def test_subgroups_interactions_and_associations(patients, tmp_path):
    score, msi = "eosinophil_front_50um", patients["msi"] == "yes"
    patients[["patient", score]].to_csv(tmp_path / "scores.csv", index=False)
    patients.drop(columns=score).to_excel(tmp_path / "clinical.xlsx", index=False)
    flags = "--time", "months", "--event", "dead", "--covariate", score, "--subgroup", "msi"
    features = "--feature", "age", "--feature", "stage", "--out", tmp_path / "o"
    done = cli("outcomes", tmp_path / "clinical.xlsx", tmp_path / "scores.csv", *flags, *features)
    assert done.exit_code == 0 and f"{score}, per SD" in done.stdout
    groups = pd.read_csv(tmp_path / "o/subgroups.csv").set_index("group")
    x = patients[[score]] / patients[score].std()
    assert groups.loc["yes", "coef"] == pytest.approx(
        oracle(patients[msi], x[msi]).params[0], abs=1e-5
    )
    full, shared = (
        oracle(patients, own, strata=msi).llf for own in (x.assign(both=x[score] * msi), x)
    )
    assert groups["interaction_p"].iloc[0] == pytest.approx(
        stats.chi2.sf(2 * (full - shared), 1), rel=1e-3
    )
    assert groups["interaction_p"].iloc[0] < 0.001
    by_stage = (own for _, own in patients[score].groupby(patients["stage"]))
    expected = (
        stats.spearmanr(patients[score], patients["age"]).pvalue,
        stats.kruskal(*by_stage).pvalue,
    )
    tests = pd.read_csv(tmp_path / "o/associations.csv")
    assert np.allclose(tests["p"], expected) and tests["p_holm"].min() == pytest.approx(
        min(2 * min(expected), 1)
    )
    for name in ("forest-multivariable", "forest-subgroups", f"kaplan-meier-{score}"):
        assert (tmp_path / f"o/figures/{name}.svg").exists()


def test_the_log_rank_test_of_three_groups(patients):
    columns = (
        patients["months"].to_numpy(),
        patients["dead"].to_numpy(bool),
        patients["stage"].to_numpy(str),
    )
    assert log_rank(*columns) == pytest.approx(survdiff(*columns)[0])


def test_separation_and_copies_are_flagged_not_estimated(patients, analyse):
    patients["spared"] = np.where((patients["dead"] == 0) & (patients.index < 60), "yes", "no")
    patients["born"] = 2000 - patients["age"]
    result = analyse(patients, covariate=["age", "spared", "born"], **SURVIVAL)
    joint = result.cox.query("model == 'multivariable'").set_index("covariate")
    assert list(joint["hr"].isna()) == [False, True, True]
    assert "separation" in joint.loc["spared", "flag"] and "separation" in result.warnings[0]
    rest = patients[patients["spared"] == "no"]
    assert joint.loc["age", "coef"] == pytest.approx(
        oracle(rest, rest[["age"]]).params[0], abs=1e-5
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: pd.concat([t, t[:2]]), {}, "2 patients in 'patient' have several rows"),
        (
            lambda t: pd.concat([t, t[:1].assign(age=1)]),
            {"collapse": True},
            "different values of 'age'",
        ),
        (
            lambda t: t.assign(age=t["age"].astype(object).mask(t.index == 3, "old")),
            {},
            "plain numbers",
        ),
        (lambda t: t.assign(dead=t["dead"] + 1), {}, "--event-value"),
        (lambda t: t.assign(age=50), {}, "has one value"),
        (lambda t: t.assign(age=t["age"].mask(t.index < 9, -999)), {}, "a code for unknown"),
        (lambda t: t.assign(age=(t["age"] % 2).mask(t.index < 9, 9)), {}, "a code for unknown"),
        (lambda t: t.assign(censored=1 - t["dead"]), {"event": "censored"}, "says the opposite"),
        (lambda t: t, {"covariate": "months"}, "is the outcome"),
        (lambda t: t, {"covariate": "stage", "baseline": "stage=IV"}, "no level 'IV'"),
    ],
)
def test_unsound_tables_are_refused(patients, analyse, change, options, message):
    with pytest.raises(coverslip.CoverslipError, match=message):
        analyse(change(patients), **SURVIVAL | {"covariate": "age"} | options)


def test_yes_stands_against_no_however_it_is_spelled(patients, analyse):
    common = patients["age"] > 50
    spelled = np.where(
        patients.index % 2, np.where(common, "Y", "N."), np.where(common, "yes", "No")
    )
    ratios = [
        analyse(patients.assign(smoker=own), covariate="smoker", **SURVIVAL).cox["hr"].iloc[0]
        for own in (spelled, common * 1)
    ]
    assert ratios[0] == pytest.approx(ratios[1])


def test_numbered_hospitals_are_levels_and_not_a_dose(patients, analyse):
    coded = patients.assign(**{"Hospital ID": patients.index % 3 + 1})
    terms = analyse(coded, covariate="hospital id", **SURVIVAL).cox["term"]
    assert set(terms) == {"Hospital ID=2", "Hospital ID=3"}
