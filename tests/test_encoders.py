"""The encoders that run here with real weights."""

import dataclasses

import numpy as np
import pytest
import timm
import torch
from builders import openslide_tiles, stained
from PIL import Image

import coverslip
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.networks import load_network
from coverslip.encoders.tile_encoder import TileEncoder, prepare
from coverslip.runtime import tuning
from coverslip.runtime.device import choose_device, to_device

ENCODERS = {name: CATALOGUE[name] for name in ("resnet18", "resnet50", "dinov2-small")}
CPU = torch.device("cpu")


@torch.no_grad()
def stock_features(name, tiles):
    """PIL's resize and the stock float32 loader, with none of Coverslip's code."""
    images = np.stack([Image.fromarray(t).resize((224, 224), Image.BICUBIC) for t in tiles]) / 255
    images = (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    images = torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2)
    if name == "dinov2-small":
        from transformers import Dinov2Model

        return Dinov2Model.from_pretrained("facebook/dinov2-small")(images).pooler_output
    return timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()(images)


def lowest_cosine(ours, theirs):
    return torch.cosine_similarity(torch.as_tensor(ours), theirs).min().item()


@pytest.mark.parametrize("name", ENCODERS)
def test_stored_features_are_the_stock_loaders_on_openslides_tiles(data, tmp_path, name):
    slide = data / "slides/aperio/cmu_small_region.svs"
    folder = coverslip.embed(slide, encoder=name, out=tmp_path).folders[name]
    stored = coverslip.read_features(folder / "cmu_small_region.h5")
    expected = stock_features(name, openslide_tiles(slide, stored.coords, 256))
    assert lowest_cosine(stored.features, expected) >= 0.998
    assert stored.features.shape[1] == ENCODERS[name].width
    facts = {"encoder": name, "tile_px": 256, "mpp": 0.499, "tile_px_level0": 256}
    assert facts.items() <= stored.attrs.items()


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("bfloat16", [False, True])
def test_both_cpu_paths_hold_on_pale_tiles(data, monkeypatch, name, bfloat16):
    monkeypatch.setattr(tuning, "cpu_has_bfloat16", lambda: bfloat16)
    coords = np.array([[512, 768], [768, 0], [1536, 2048], [1024, 1024]])
    tiles = openslide_tiles(data / "slides/aperio/cmu_small_region.svs", coords, 256)
    encoder = TileEncoder(ENCODERS[name], CPU)
    assert encoder.forward.precision == ("bfloat16" if bfloat16 else "float32")
    assert lowest_cosine(encoder(to_device(tiles, CPU)), stock_features(name, tiles)) >= 0.998


@pytest.mark.parametrize("shape", [(256, 256), (50, 50), (300, 500)])
def test_the_whole_tile_is_resized_as_pil_does(shape):
    record, tile = ENCODERS["resnet18"], stained(*shape)
    prepared = prepare(to_device(tile[None], CPU), record)[0].permute(1, 2, 0).numpy()
    restored = 255 * (prepared * record.std_rgb + record.mean_rgb)
    assert np.abs(restored - Image.fromarray(tile).resize((224, 224), Image.BICUBIC)).max() < 2.1


def test_other_weights_than_the_published_are_refused():
    record = ENCODERS["resnet18"]
    weights = dataclasses.replace(record.weights, sha256="0" * 64)
    with pytest.raises(coverslip.CoverslipError, match="not the published resnet18"):
        load_network(dataclasses.replace(record, weights=weights))


def test_a_missing_device_is_refused():
    with pytest.raises(coverslip.CoverslipError, match=r"cuda:99.*cpu"):
        choose_device("cuda:99")
