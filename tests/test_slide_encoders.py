from dataclasses import replace

import h5py
import numpy as np
import published
import pytest
import torch
from builders import cli, stained, write_tiff
from hypothesis import given
from hypothesis import strategies as st

import coverslip
from coverslip.encoders import long_attention
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.slide_encoder import SlidePooler

CPU = torch.device("cpu")
FILES = {
    "titan": ("MahmoodLab/TITAN/model.safetensors", published.titan, "vision_encoder."),
    "gigapath-slide": ("prov-gigapath/prov-gigapath/slide_encoder.pth", published.longnet, ""),
}


def scattered(tiles, width):
    """Features, and distinct cells row by row."""
    places = torch.randperm(60 * 50, generator=torch.Generator().manual_seed(0))[:tiles].sort()[0]
    return torch.randn(tiles, width), torch.stack([places % 60 + 7, places // 60 + 3], 1).float()


@pytest.mark.parametrize("name", FILES)
@torch.no_grad()
def test_a_slide_encoder_equals_dense_attention(hub, monkeypatch, name):
    (file, make, prefix), record = FILES[name], CATALOGUE[name]
    state, dense = make()
    published.save(hub / file, state)
    own = [t for key, t in state.get("model", state).items() if key.startswith(prefix)]
    assert sum(tensor.numel() for tensor in own) == record.parameters
    assert record.parameters == {"titan": 48_539_904, "gigapath-slide": 86_330_880}[name]

    pool = SlidePooler(record, CPU)
    monkeypatch.setattr(long_attention, "LOGITS_AT_ONCE", 2**18)
    for tiles in (1, 1100):  # past LongNet's first run of 1,024
        features, cells = scattered(tiles, record.tiles.width)
        shuffled = torch.randperm(tiles)
        # A scan at 0.29 µm/px has tiles whose side is no whole number of pixels.
        coords = np.rint(cells[shuffled].numpy() * 441.4)
        ours, expected = pool(features[shuffled].numpy(), coords, 441.4), dense(features, cells)
        assert np.linalg.norm(ours - expected.numpy()) < 1e-4 * expected.norm()


@given(st.integers(1, 150), st.sampled_from([64, 2**24]))
def test_dilated_attention_equals_one_dense_softmax_at_any_length(length, budget):
    branches = ((8, 1), (14, 2), (32, 4), (64, 8), (1024, 16))
    q, k, v = 3 * torch.randn(3, length, 64, generator=torch.Generator().manual_seed(length))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_attention, "DILATIONS", branches)
        patch.setattr(long_attention, "LOGITS_AT_ONCE", budget * 16)
        heads = (part.unflatten(1, (16, 4)).transpose(0, 1) for part in (q, k, v))
        ours = long_attention.dilated_attention(*heads).transpose(0, 1).flatten(1)
    assert torch.allclose(ours, published.dense_dilated_attention(q, k, v, branches), atol=1e-4)


@torch.no_grad()
def test_titan_picks_its_tiles_and_reuses_their_features(hub, tmp_path, monkeypatch):
    tiles = CATALOGUE["conch-v1.5"]
    tiles = replace(tiles, options={**tiles.options, "depth": 1})
    monkeypatch.setitem(CATALOGUE, "conch-v1.5", tiles)
    monkeypatch.setitem(CATALOGUE, "titan", replace(CATALOGUE["titan"], tiles=tiles))
    state, dense = published.titan()
    published.save(hub / FILES["titan"][0], state)
    # Access to TITAN alone is enough, as its repository holds the tile encoder too.
    tile_state, _ = published.conch_15({"depth": 1})
    published.save(hub / "MahmoodLab/TITAN/conch_v1_5_pytorch_model.bin", tile_state)
    (hub / "MahmoodLab/conchv1_5/gated").mkdir(parents=True)
    slide, out = write_tiff(tmp_path / "in/a.tiff", stained(2048, 3072), mpp=0.25), tmp_path / "out"

    first = coverslip.embed(slide, encoder="CONCH_v15", out=out).folders["conch-v1.5"]
    done = cli("embed", slide, "--encoder", "titan", "--tile-px", 224, "--out", out)
    assert done.exit_code == 0 and "Reusing the stored features of 1 slide" in done.stderr
    stored = coverslip.read_features(first / "a.h5")
    assert stored.attrs["tile_px_level0"] == 1024 and len(stored.features) == 6
    vector = coverslip.read_features(f"{done.stdout.strip()}/a.h5").features
    expected = dense(torch.tensor(stored.features), torch.tensor(stored.coords / 1024).float())
    assert np.allclose(vector, expected[None], atol=1e-4)
    assert "Pooling" not in cli("embed", slide, "--encoder", "titan", "--out", out).stderr

    np.save(tmp_path / "theirs.npy", expected)
    reference = {"sample": first / "a.h5", "expected": tmp_path / "theirs.npy"}
    assert coverslip.verify_encoder("titan", **reference).passed
    coverslip.export(out, format="trident", out=tmp_path / "exported")
    with h5py.File(next(tmp_path.glob("exported/*/slide_features_titan/a.h5"))) as file:
        assert (file["features"][()] == vector[0]).all()
