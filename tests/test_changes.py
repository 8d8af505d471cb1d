"""The simulated changes, and the measures of what they do to vectors."""

import numpy as np
import pytest
import torch
from builders import stained
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist, pdist

from coverslip.stain.changes import CHANGES, prepare_change
from coverslip.variation.measures import movement

TILES = torch.from_numpy(np.stack([stained(192, 192, n) for n in range(4)])).permute(0, 3, 1, 2)


def changed(name, severity, seed=0, tiles=TILES, mpp=1.0):
    return prepare_change(name, tiles, [(seed + n, n) for n in range(len(tiles))], mpp)(severity)


@pytest.mark.parametrize("name", CHANGES)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32))
def test_a_change_starts_at_nothing_grows_and_repeats(name, seed):
    gaps = [(changed(name, s, seed).float() - TILES).abs().mean() for s in (0, 0.3, 1)]
    assert 0 == gaps[0] < gaps[1] < gaps[2]
    alone = changed(name, 1, seed, TILES[:1])
    assert (alone.int() - changed(name, 1, seed)[:1]).abs().max() <= 1
    assert torch.equal(changed(name, 1, seed), changed(name, 1, seed))


def test_fading_halves_the_density_and_leaves_glass_white():
    pixels = torch.tensor([[200, 120, 180], [255, 255, 255]], dtype=torch.uint8)[..., None, None]
    assert changed("fading", 0.5, tiles=pixels).flatten().tolist() == [226, 175, 214, *[255] * 3]
    assert changed("stain", 1, tiles=pixels)[1].flatten().tolist() == [255] * 3


@pytest.mark.parametrize("mpp", [0.25, 1])
def test_blur_is_sized_in_microns(mpp):
    expected = gaussian_filter(TILES.numpy().astype(float) ** 2, 1 / mpp, axes=(2, 3)) ** 0.5
    assert np.abs(changed("blur", 0.5, mpp=mpp).numpy() - expected).max() < 0.6


@given(seed=st.integers(0, 999))
def test_the_measures_are_those_of_every_pair(seed):
    rng = np.random.default_rng(seed)
    clean = rng.normal(1, 1, (20, 6))
    moved = clean + rng.normal(0, 0.6, clean.shape)
    found, distances = movement(clean, moved), cdist(moved, clean, "cosine")
    assert np.allclose(
        found["relative_drift"], distances.diagonal() / pdist(clean, "cosine").mean()
    )
    assert np.array_equal(found["retrieval_top1"], distances.argmin(axis=1) == np.arange(20))
