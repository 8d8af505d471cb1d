"""The forward pass stays true to float32 through every shortcut."""

import numpy as np
import pytest
import torch
from builders import COARSE, cli, stained
from torch import nn

import coverslip
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.networks import load_network
from coverslip.encoders.tile_encoder import TileEncoder, prepare
from coverslip.runtime import cuda_steps
from coverslip.runtime.device import choose_device, own_stream, to_device
from coverslip.runtime.forward import TorchForward
from coverslip.runtime.network import Network
from coverslip.runtime.tuning import tuned_forward
from coverslip.threads import ordered_map

CPU = torch.device("cpu")
TILES = to_device(np.stack([stained(256, 256, seed) for seed in range(7)]), CPU)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.function = nn.Conv2d(3, 3, 16, 16), nn.BatchNorm2d(3), function
        nn.init.normal_(self.norm.running_mean)

    def forward(self, x):
        return self.function(self, x).flatten(1)


def network_of(function, key=""):
    return Network(lambda: Step(function).eval().requires_grad_(False), lambda x: x / 255, key, 0)


def is_exact(forward, network, tiles=TILES):
    exact = network.build()(tiles / 255)
    return (torch.tensor(forward(tiles)) - exact).norm() < 0.01 * exact.norm()


def test_a_batch_that_overflows_is_repeated_in_float32():
    network = network_of(lambda own, x: own.conv(1 / (x + 1e-6)))
    half = TorchForward(network, CPU, [torch.float16])
    assert half.precision == "float16" and is_exact(half, network, torch.zeros_like(TILES))


def test_a_precision_that_moves_the_features_is_not_used():
    overflowing = network_of(lambda own, x: own.conv(1e6 * x))
    assert TorchForward(overflowing, CPU, [torch.float16, torch.bfloat16]).precision == "bfloat16"
    delicate = network_of(lambda own, x: own.conv(x + 100) - own.conv(0 * x + 100))
    forward = TorchForward(delicate, CPU, [torch.bfloat16])
    assert forward.precision == "float32" and is_exact(forward, delicate)


def test_a_norm_that_comes_before_its_convolution_is_not_folded():
    network = network_of(lambda own, x: own.conv(own.norm(x)))
    assert is_exact(TorchForward(network, CPU, []), network)


def test_batches_shrink_until_they_fit_and_keep_their_order():
    room = [8]

    def cramped(own, x):
        if len(x) > room[0]:
            raise torch.OutOfMemoryError
        return own.conv(x)

    forward = TorchForward(network_of(cramped), CPU, [], most=8)
    room[0] = 2
    assert is_exact(forward, network_of(lambda own, x: own.conv(x)))
    room[0] = 0
    with pytest.raises(coverslip.CoverslipError, match="too little free memory"):
        forward(TILES)


def test_a_network_that_cannot_be_exported_still_runs():
    network = network_of(lambda own, x: torch.tensor(np.cbrt(own.conv(x).numpy())), "unexportable")
    assert is_exact(tuned_forward(network, CPU, 4, 0), network)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_compiled_step_is_kept_only_if_it_is_right(tmp_path, monkeypatch, factor):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch, "compile", lambda module, **_: lambda x: factor * module(x))
    monkeypatch.setattr(cuda_steps, "seconds_for", lambda step, _: 1 + isinstance(step, nn.Module))
    network = network_of(lambda own, x: own.conv(x))
    forward = TorchForward(network, CPU, [torch.float16], most=8)
    cuda_steps.speed_up(forward, "", batch_size=8, tiles_ahead=1e6)
    assert isinstance(forward.full_step, cuda_steps.Padded) == (factor == 1)
    assert is_exact(forward, network)


def test_the_summary_names_the_bottleneck(cohort, tmp_path, before_each_read):
    slide = sorted(cohort.glob("slides/*"))[0]
    flags = "--encoder", COARSE["encoder"], "--mpp", COARSE["mpp"]
    before_each_read("time.sleep(0.3)")
    assert "bottleneck is the disk" in cli("embed", slide, *flags, "--out", tmp_path / "o").stderr


@pytest.mark.gpu
@pytest.mark.skipif(choose_device().type == "cpu", reason="no accelerator")
@pytest.mark.parametrize("name", ["resnet50", "dinov2-small"])
@pytest.mark.parametrize("tiles_ahead", [0, 1e12], ids=["plain", "compiled"])
def test_an_accelerator_gives_each_thread_its_own_float32_vectors(name, tiles_ahead):
    device, record = choose_device(), CATALOGUE[name]
    encoder = TileEncoder(record, device, batch_size=8, tiles_ahead=tiles_ahead)
    pixels = np.stack([stained(256, 256, seed) // (1 + seed % 4) for seed in range(16)])
    exact = load_network(record)(prepare(to_device(pixels, CPU), record))
    batches = [np.random.default_rng(n).permutation(16)[: 1 + n % 8] for n in range(200)]

    def encode(rows):
        with own_stream(device):
            return encoder(to_device(pixels[rows], device))

    for rows, vectors in zip(batches, ordered_map(encode, batches, 8), strict=True):
        assert torch.cosine_similarity(torch.tensor(vectors), exact[rows]).min() >= 0.998
