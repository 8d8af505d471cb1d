"""`robustness` and `harden`, on synthetic patches."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from builders import GREY, Colours, cli, stained
from PIL import Image

import coverslip
from coverslip.encoders.hardened import with_changes
from coverslip.encoders.networks import load_network
from coverslip.encoders.registry import find_encoder
from coverslip.runtime.budget import Budget
from coverslip.variation import hardening
from coverslip.workflows import harden, robustness


class Collapsed(Colours):
    def forward(self, images):
        return 0 * super().forward(images) + 1


class Shapes(torch.nn.Module):
    def forward(self, images):
        coarse = torch.nn.functional.adaptive_avg_pool2d(images[:, 1], 6).flatten(1)
        return coarse - coarse.mean(dim=1, keepdim=True)


@pytest.fixture(scope="module")
def encoders():
    modules = {"flat": Collapsed(), "hues": Colours(), "shapes": Shapes()}
    return [coverslip.register_encoder(n, m, input_px=64, **GREY) for n, m in modules.items()]


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    """Each of 24 patients on two scanners, of which the second is greener. Half are pale."""
    folder, rows = tmp_path_factory.mktemp("patches"), []
    for number in range(24):
        rgb = 255 * (stained(64, 64, number) / 255) ** (0.5 if number % 2 else 1)
        for scanner, gain in (("a", 1), ("b", (0.9, 1.05, 0.9))):
            name = f"{scanner}{number}"
            Image.fromarray((rgb * gain).astype(np.uint8)).save(folder / f"{name}.png")
            rows.append((name, f"p{number}", scanner, "pale" if number % 2 else "dark"))
    return folder, pd.DataFrame(rows, columns=["file", "patient", "scanner", "kind"])


@pytest.fixture
def no_pages(monkeypatch):
    for workflow in (harden, robustness):
        monkeypatch.setattr(workflow, "write_robustness_page", lambda *_: None)


def test_a_collapsed_encoder_ranks_last_and_scanners_show(patches, encoders, tmp_path):
    pairs = {"pair": "patient", "site": "scanner", "perturbation": "fading", "severity": 0.5}
    result = coverslip.robustness(*patches, encoder=encoders, out=tmp_path, **pairs)
    assert list(result.ranking["encoder"]) == ["shapes", "hues", "flat"]
    assert result.ranking["cosine"].idxmax() == 2
    index = result.index.set_index("encoder")["robustness_index"]
    assert index["shapes"] > 0.9 and index["hues"] < 0.3
    assert "shapes is the steadiest of 3" in result.report.read_text()


def test_flips_are_judged_by_models_that_never_saw_the_patient(
    patches, encoders, tmp_path, no_pages
):
    options = {"target": "kind", "encoder": "hues", "model": "logistic", "folds": 3}
    run = coverslip.run(*patches, out=tmp_path / "run", **options)
    result = coverslip.robustness(
        *patches, run=run.out, perturbation="fading", severity=[0.02, 0.5], out=tmp_path / "o"
    )
    assert list(result.decisions["flipped"]) == pytest.approx([0, 0, 0.5], abs=0.05)
    kinds = patches[1].set_index("file")["kind"]
    assert set(kinds[result.unstable["sample"]]) == {"dark"}

    # A model that had seen these would score well above its held-out figure.
    noise = patches[1].assign(kind=np.random.default_rng(0).choice(["x", "y"], 24).repeat(2))
    run = coverslip.run(
        patches[0], noise, out=tmp_path / "noise", **options | {"encoder": "shapes"}
    )
    result = coverslip.robustness(
        patches[0], noise, run=run.out, perturbation="fading", severity=0.5, out=tmp_path / "o"
    )
    held_out = run.metrics.query("metric == 'auroc' and model == 'logistic'")["value"].iloc[0]
    assert result.decisions["value"].iloc[0] == pytest.approx(held_out, abs=0.03)
    assert held_out < 0.8


def test_the_preset_runs_on_slides_with_a_normaliser(phantom, encoders, tmp_path, no_pages):
    assert cli("init", "robustness", "--out", tmp_path / "study.toml").exit_code == 0
    (tmp_path / "slides").symlink_to(phantom / "slides")
    result = coverslip.robustness(
        tmp_path / "study.toml", encoder="hues", stain="reinhard", samples=4, tiles=4, severity=0.5
    )
    faded = result.robustness.query("perturbation == 'fading' and severity > 0").set_index("stain")
    assert result.robustness["perturbation"].nunique() == 8
    assert 1 - faded.loc["reinhard", "cosine"] < (1 - faded.loc["none", "cosine"]) / 3


def test_a_hardened_folder_is_an_encoder(patches, tmp_path, no_pages, monkeypatch):
    monkeypatch.setattr(harden, "ALL_CHANGES", ["fading"])
    options = {"encoder": "resnet18", "perturbation": "fading", "steps": 12, "batch_size": 4}
    result = coverslip.harden(*patches, holdout=0.1, out=tmp_path / "hard", **options)
    fading = result.hardening.set_index("perturbation").loc["fading"]
    assert fading["drift_after"] < 0.8 * fading["drift_before"]
    split = pd.read_csv(result.out / "split.csv")
    assert split.groupby("patient")["split"].nunique().max() == 1 < split["split"].nunique()
    few = patches[0], patches[1][:2]
    done = coverslip.embed(*few, encoder=["resnet18", str(result.out)], out=tmp_path / "o")
    before, after = (
        coverslip.read_features(min(own.rglob("*.h5"))) for own in done.folders.values()
    )
    assert 0.01 < np.abs(before.features - after.features).mean() < before.features.mean()

    held = set(split.query("split == 'test'")["patient"])
    renamed = patches[1].assign(patient="x" + patches[1]["patient"], kind=patches[1]["scanner"])
    options_of_run = {"target": "kind", "model": "logistic", "encoder": str(result.out)}
    run = coverslip.run(patches[0], renamed, out=tmp_path / "run", **options_of_run)
    assert set(run.predictions.query("split == 'test'")["patient"].str[1:]) == held
    stored = coverslip.check(run.out / "features", patches[1], target="scanner", holdout=0.9)
    assert not stored.problems  # that share would leave too few to train on
    sweep = {"encoder": str(result.out), "perturbation": "fading", "severity": 1}
    swept = coverslip.robustness(*patches, out=tmp_path / "swept", **sweep)
    assert set(swept.excluded["sample"]) == set(split.query("split == 'train'")["sample"])

    with pytest.raises(coverslip.CoverslipError, match="less steady"):
        coverslip.harden(*patches, holdout=0.1, out=tmp_path / "bad", **options | {"rate": 0.02})
    assert not (tmp_path / "bad/hardened.json").exists()

    card = json.loads((result.out / "hardened.json").read_text())
    marks = set(card.pop("seen"))
    (result.out / "hardened.json").write_text(json.dumps(card))  # as version 0.3 wrote it
    assert len(marks & find_encoder(str(result.out)).hardened_on) == 24 - len(held)
    (result.out / "hardened.json").write_text(json.dumps(card | {"base": "resnet50"}))
    with pytest.raises(coverslip.CoverslipError, match="made from other weights"):
        coverslip.embed(*few, encoder=str(result.out), out=tmp_path / "o")


def test_merged_adapters_give_the_trained_network():
    torch.manual_seed(0)
    network = timm.create_model("test_vit", num_classes=0, img_size=64)
    encoder = find_encoder(coverslip.register_encoder("small-vit", network, input_px=64, **GREY))
    tiles, images = [stained(64, 64, n) for n in range(8)], torch.randn(3, 3, 64, 64)
    options = {"rate": 0.01, "batch_size": 4, "seed": 0}
    before = load_network(encoder)(images)
    changes, _ = hardening.harden(
        encoder, tiles, 0.5, ["fading"], torch.device("cpu"), Budget(1, 5), **options
    )
    assert torch.allclose(load_network(encoder)(images), before, atol=1e-5)
    hooked = load_network(encoder)
    with torch.no_grad():
        for name, values in hardening._trainable(hooked, whole=False).items():
            values.copy_(changes[name])
    merged = with_changes(load_network(encoder), changes)(images)
    assert torch.allclose(merged, hooked(images), atol=1e-4)
    assert (merged - before).abs().mean() > 0.01
