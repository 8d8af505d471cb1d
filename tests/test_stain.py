import numpy as np
import pytest
import torch
from builders import COARSE, GLASS, stored_vectors
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import lab2rgb, rgb2lab

import coverslip
from coverslip.stain.methods import METHODS
from coverslip.stain.normaliser import Normaliser

DYES = np.array([[0.65, 0.70, 0.29], [0.20, 0.90, 0.39]])
DYES /= np.linalg.norm(DYES, axis=1, keepdims=True)


def normalised(normaliser, image):
    tiles = torch.tensor(image[None]).permute(0, 3, 1, 2)
    return normaliser.apply(tiles, [normaliser.fit(image)])[0].permute(1, 2, 0).numpy()


def dyed(dyes, strengths=(1.0, 1.0)):
    """Pixels of mostly one dye or the other, as in tissue."""
    rng = np.random.default_rng(0)
    share = rng.beta(0.25, 0.25, (96, 96, 1))
    amounts = np.concatenate([share, 1 - share], 2) * rng.uniform(0.8, 1.8, (96, 96, 1))
    return (256 * np.exp(-(amounts * strengths) @ dyes) - 1).round().astype(np.uint8)


def test_reinhard_is_scikit_images_lab_shift():
    image, normaliser = dyed(DYES)[:80, :80], Normaliser.towards("reinhard", None)
    lab, (mean, spread) = rgb2lab(image), np.array(normaliser.target)
    expected = 255 * lab2rgb((lab - lab.mean((0, 1))) / lab.std((0, 1)) * spread + mean)
    assert np.abs(normalised(normaliser, image) - expected).max() <= 1


@pytest.mark.parametrize(("method", "degrees"), [("macenko", 1.5), ("vahadane", 6)])
def test_planted_dyes_are_recovered(method, degrees):
    found = METHODS[method].measure(dyed(DYES).reshape(-1, 3))[:, :3]
    assert np.degrees(np.arccos((found * DYES).sum(axis=1))).max() < degrees


@pytest.mark.parametrize("method", METHODS)
def test_two_stainings_of_one_section_come_together(method, tmp_path):
    one, other = dyed(DYES), dyed(np.add(DYES, [[0.08, 0, -0.05], [-0.05, 0, 0.1]]), (0.6, 0.7))
    Image.fromarray(one).save(tmp_path / "target.png")
    moved = normalised(Normaliser.towards(method, tmp_path / "target.png"), other)
    assert np.abs(moved.astype(int) - one).mean() < np.abs(other.astype(int) - one).mean() / 4


@pytest.mark.parametrize("method", METHODS)
@given(colour=st.tuples(*[st.integers(0, 255)] * 3), rows=st.integers(0, 32))
def test_glass_and_one_colour_are_left_alone(method, colour, rows):
    image = np.full((32, 32, 3), GLASS, np.uint8)
    image[:rows] = colour
    normaliser = Normaliser.towards(method, None)
    assert normaliser.fit(image) is None
    assert np.array_equal(normalised(normaliser, image), image)


@pytest.mark.parametrize("method", METHODS)
def test_glass_beside_tissue_stays_glass(method):
    image = dyed(DYES, (0.4, 0.4))
    image[:80] = GLASS
    result = normalised(Normaliser.towards(method, None), image)
    assert (result[:80] == GLASS).all() and result[80:].mean() < image[80:].mean() - 10


def test_predict_repeats_the_runs_normalisation_without_its_target_file(cohort, tmp_path):
    Image.fromarray(dyed(DYES)).save(target := tmp_path / "target.png")
    options = {"stain": "Macenko", "stain_target": target, "folds": 3, "model": "logistic"}
    slides, out = cohort / "slides", tmp_path / "out"
    coverslip.run(slides, cohort / "cohort.csv", target="tls", out=out, **options, **COARSE)
    target.unlink()
    coverslip.predict(out, slides, out=tmp_path / "new")
    coverslip.embed(slides, out=tmp_path / "plain", **COARSE)
    first, again, plain = (
        coverslip.read_features(next((tmp_path / name).rglob("synthetic-01-a.h5"))).features
        for name in ("out", "new", "plain")
    )
    assert np.array_equal(first, again) and not np.allclose(first, plain, atol=0.01)
    with pytest.raises(coverslip.CoverslipError, match="stain normalisation"):
        coverslip.predict(out, tmp_path / "plain", out=tmp_path / "refused")


def test_each_patch_is_normalised_on_its_own(tmp_path):
    (tmp_path / "in").mkdir()
    images = {"dark": dyed(DYES), "pale": dyed(DYES, (0.5, 0.5)), "glass": 0 * dyed(DYES) + GLASS}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / f"in/{name}.png")

    def gap(stain):
        result = coverslip.embed(
            tmp_path / "in", out=tmp_path / "o", encoder="resnet18", stain=stain
        )
        vectors = stored_vectors(result.folders["resnet18"])
        return np.linalg.norm(vectors["dark"] - vectors["pale"])

    assert gap("macenko") < gap("none") / 3
