"""What earlier releases stored still opens. The fixtures were made from synthetic cohorts."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import (
    COARSE,
    NUCLEI_MODEL,
    bag_cohort,
    cli,
    graded_cohort,
    nuclei_slide,
    outcome_cohort,
)

import coverslip
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.networks import load_network
from coverslip.encoders.registry import find_encoder
from coverslip.encoders.weights import identified
from coverslip.store.keys import key_of

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("model", ["abmil", "logistic"])
def test_a_stored_model_predicts_as_it_did(tmp_path, model):
    bag_cohort(tmp_path / "bags")
    now = coverslip.predict(STORED / "bag-run", tmp_path / "bags", model=model, out=tmp_path / "o")
    then = pd.read_csv(STORED / f"bag-run/expected-{model}.csv")
    assert np.allclose(now.predictions["prob_yes"], then["prob_yes"], atol=1e-5)


def test_a_stored_run_embeds_slides_by_its_own_recipe(phantom, tmp_path):
    now = coverslip.predict(STORED / "slide-run", phantom, out=tmp_path).predictions
    then = pd.read_csv(STORED / "slide-run/expected-logistic.csv")
    assert np.allclose(now["prob_present"], then["prob_present"], atol=0.02)


def test_stored_features_open_and_keep_their_folder(phantom, tmp_path):
    store = shutil.copytree(STORED / "slide-run/features", tmp_path / "store")
    (path,) = store.rglob("*.h5")
    stored = coverslip.read_features(path)
    assert stored.features.shape == (len(stored.coords), 512)
    result = coverslip.embed(phantom, store=store, out=tmp_path / "o", **COARSE)
    assert path.is_relative_to(result.folders["resnet18"])
    assert cli("export", store, "--format", "clam", "--out", tmp_path / "e").exit_code == 0


def test_models_of_version_2_predict_as_they_did(tmp_path):
    stored = STORED.with_name("format-2")
    outcome_cohort(tmp_path / "new", 4, seed=1, prefix="n")
    for run, model, column, *then in pd.read_csv(stored / "expected.csv").to_numpy():
        now = coverslip.predict(stored / run, tmp_path / "new", model=model, out=tmp_path / "o")
        assert np.allclose(now.predictions[column], then, atol=1e-4), model


def test_the_identities_under_which_features_are_filed_stay_the_same():
    for name, key in pd.read_csv(STORED / "identities.csv", dtype=str).to_numpy():
        assert key_of(CATALOGUE[name].identity()).startswith(key), name


def test_models_of_version_3_predict_as_they_did(tmp_path):
    stored = STORED.with_name("format-3")
    graded_cohort(tmp_path / "new", [("wide", 6)], patients=2, each=2, seed=1)
    for model, *then in pd.read_csv(stored / "expected.csv").to_numpy():
        now = coverslip.predict(
            stored / "probes", tmp_path / "new", model=model, out=tmp_path / "o"
        )
        assert np.allclose(now.predictions["prob_high"], then, atol=1e-4), model


def test_a_stored_nuclei_model_and_its_cells_open(tmp_path):
    planted = nuclei_slide(tmp_path / "s.tif")
    found = coverslip.detect_cells(
        tmp_path / "s.tif", model=NUCLEI_MODEL, views=1, out=tmp_path / "o"
    )
    assert found.counts["nuclei"].tolist() == [len(planted)]
    scores = coverslip.score_cells(STORED / "cells", all_tumour=True, out=tmp_path / "s").scores
    assert set(scores["tumour_cells"].dropna()) == {189}


def test_a_stored_hardened_encoder_changes_its_layer():
    """Its one adapter is random."""
    records = (
        identified(find_encoder(name)) for name in ("dinov2-small", str(STORED / "hardened"))
    )
    before, after = (load_network(record).state_dict() for record in records)
    assert sum(not before[name].equal(after[name]) for name in before) == 1
