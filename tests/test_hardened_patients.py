"""Patients that an encoder was hardened on are never its test patients."""

import json

import numpy as np
import pandas as pd
import pytest
from builders import write_bags

import coverslip
from coverslip.store.keys import mark

NAMES = [f"p{number:02d}" for number in range(40)]
TABLE = pd.DataFrame({"patient": NAMES, "y": [0, 1] * 20, "late": np.arange(40) >= 30})


@pytest.fixture
def run(tmp_path):
    rng = np.random.default_rng(0)
    bags = {own.patient: rng.normal(own.y, 1, (3, 6)) for own in TABLE.itertuples()}
    folder = write_bags(tmp_path / "bags", bags)

    def with_seen(seen, **options):
        (folder / "hardened-on.json").write_text(json.dumps(list(map(mark, seen))))
        options |= {"target": "y", "model": "logistic", "out": tmp_path / "o"}
        return coverslip.run(folder, TABLE, **options)

    return with_seen


def test_a_few_are_left_out_and_a_later_prediction_knows_them(run, tmp_path):
    result = run(NAMES[:7])
    assert set(result.predictions["patient"]) == set(NAMES[7:]) and not result.warnings
    assert set(result.excluded["sample"]) == set(NAMES[:7])
    again = coverslip.predict(result.out, tmp_path / "bags", out=tmp_path / "p")
    assert again.predictions["seen_in_training"].all()


def test_if_they_are_most_the_others_are_the_test_set(run):
    result = run(NAMES[:28], holdout=0.5)
    assert set(result.predictions.query("split == 'test'")["patient"]) == set(NAMES[28:])
    assert "For 12 patients in the test set" in result.summary and "hardened" in result.warnings[0]


@pytest.mark.parametrize(
    ("seen", "options", "message"),
    [(39, {}, "too few to test"), (32, {"external": "late=True"}, "p30, p31 of the test set")],
)
def test_no_fair_test_set_is_refused(run, seen, options, message):
    with pytest.raises(coverslip.CoverslipError, match=message):
        run(NAMES[:seen], **options)
