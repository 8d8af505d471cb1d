"""Checking an encoder against its authors' vector, or against timm's or transformers' loader."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from coverslip.encoders import stock
from coverslip.encoders.networks import load_network, timm_keywords
from coverslip.encoders.record import AnyEncoder, Encoder, SlideEncoder
from coverslip.encoders.registry import find_encoder
from coverslip.encoders.slide_encoder import SlidePooler
from coverslip.encoders.tile_encoder import TileEncoder
from coverslip.encoders.weights import from_hub, look_in, with_file
from coverslip.errors import CoverslipError
from coverslip.runtime.device import choose_device, to_device
from coverslip.runtime.network import MIN_COSINE, probe_tiles
from coverslip.settings.commands import VerifySettings
from coverslip.slides.flat_images import read_patch
from coverslip.store.features import read_features

_MAX_ERROR = 0.005  # of a vector's length


@dataclass(frozen=True)
class Verification:
    encoder: str
    against: str
    cosine: float
    """Of the vectors that `embed` would store, in this device's precision: the lowest."""
    relative_error: float
    """Of our network in float32, on images that PIL resized: the highest."""
    passed: bool


def _as_pil_does(tiles: np.ndarray, encoder: Encoder) -> Tensor:
    side = encoder.resize_px or encoder.input_px
    low, high = (side - encoder.input_px) // 2, (side + encoder.input_px) // 2
    method = Image.Resampling[encoder.interpolation.upper()]
    images = [Image.fromarray(tile).resize((side, side), method) for tile in tiles]
    scaled = np.stack([np.asarray(image.crop((low, low, high, high))) for image in images]) / 255
    return torch.tensor((scaled - encoder.mean_rgb) / encoder.std_rgb).float().permute(0, 3, 1, 2)


def _timm_vectors(encoder: Encoder, path: Path, config: Path, images: Tensor) -> Tensor:
    keywords = timm_keywords(encoder) | {
        "num_classes": 1000 if "resnet" in encoder.weights.origin else 0
    }
    stated: dict[str, Any] = (
        stock.read_json(config) if config.is_file() else {"architecture": encoder.architecture}
    )
    # What the authors' configuration states outweighs our record.
    for name in stated.get("model_args", {}).keys() - {"mlp_layer", "act_layer"}:
        keywords.pop(name, None)
    if encoder.published_grid:
        keywords |= {"img_size": 14 * encoder.published_grid, "dynamic_img_size": True}
    network = stock.load_timm(path, stated, **keywords)
    if encoder.pooling == "stage-3":
        return network.forward_intermediates(images, [3], intermediates_only=True)[0].mean((2, 3))
    tokens = network.forward_features(images)
    if tokens.ndim == 4:
        return tokens.mean(dim=(2, 3))
    return _pooled(encoder, tokens, network.num_prefix_tokens)


def _pooled(encoder: Encoder, tokens: Tensor, prefix: int) -> Tensor:
    mean = [tokens[:, prefix:].mean(dim=1)] if encoder.pooling == "class+mean" else []
    return torch.cat([tokens[:, 0], *mean], dim=1)


@torch.no_grad()
def _stock_vectors(encoder: AnyEncoder, tiles: np.ndarray, on_hub: bool) -> tuple[Tensor, str]:
    library, path = encoder.layout.partition("-")[0], encoder.weights.path
    if isinstance(encoder, SlideEncoder) or library not in ("timm", "transformers", "own"):
        raise CoverslipError(
            f"{encoder.name}: its weights load, but neither timm nor transformers has the network "
            "to compare with. Give --sample, and as --expected its vector from the authors' code."
        )
    images = _as_pil_does(tiles, encoder)
    if encoder.build:
        return encoder.build().eval()(images), "its own loader"
    assert path
    config = path.with_name(stock.CONFIG)
    if on_hub:
        with suppress(CoverslipError):
            place = encoder.weights.hub[0][0], stock.CONFIG
            config = from_hub(encoder.name, (place,), encoder.weights.revision)
    if library == "timm":
        basis = "the published" if config.is_file() else "our record's"
        return _timm_vectors(encoder, path, config, images), f"timm, with {basis} configuration"
    # Plain Dinov2Model would drop the registers.
    registers = 4 if "reg4" in encoder.architecture else 0
    network = stock.load_transformers(path.parent, "dinov2_with_registers" if registers else None)
    if encoder.pooling == "projected":
        return network(images), "transformers, with the published configuration"
    tokens = network.model(pixel_values=images).last_hidden_state
    return _pooled(encoder, tokens, 1 + registers), "transformers, with the published configuration"


def _read_vector(path: Path, width: int) -> Tensor:
    try:
        stored = (
            np.load(path) if path.suffix == ".npy" else torch.load(path, "cpu", weights_only=True)
        )
        return torch.as_tensor(stored).detach().float().reshape(1, width)
    except Exception:  # each way of being damaged has a type of its own
        raise CoverslipError(
            f"{path}: is not one vector of {width} numbers. Give a .npy or .pt file that holds one."
        ) from None


def _slide_vector(record: SlideEncoder, pool: SlidePooler, sample: Path) -> np.ndarray:
    stored = read_features(sample)
    if stored.attrs.get("encoder") != record.tiles.name or stored.coords is None:
        raise CoverslipError(f"{sample}: --sample must be a feature file of {record.tiles.name}.")
    return pool(stored.features, stored.coords, stored.span0_px)[None]


def verify_encoder(name: str | None = None, **options: Any) -> Verification:
    """Compare the vectors that `embed` would store with a reference. See `VerifySettings`."""
    settings = VerifySettings.parse({"name": name, **options})
    if bool(settings.expected) > bool(settings.sample):
        raise CoverslipError("--expected needs --sample: the image that the vector was made from.")
    device = choose_device(settings.device)
    (record,) = look_in(settings.weights, [find_encoder(settings.name)])
    on_hub = not record.weights.path
    if not getattr(record, "build", None):
        record = with_file(record)
    sample, tiles = settings.sample, probe_tiles()
    if isinstance(record, Encoder):
        tiles = np.array([read_patch(sample, icc=False)]) if sample else tiles
        ours = TileEncoder(record, device)(to_device(tiles, device))
        with torch.no_grad():
            exact = load_network(record)(_as_pil_does(tiles, record))
    else:
        pool = SlidePooler(record, device)
        exact = ours = _slide_vector(record, pool, sample) if sample else np.empty(0)
    if settings.expected:
        theirs, against = _read_vector(settings.expected, record.width), settings.expected.name
    else:
        theirs, against = _stock_vectors(record, tiles, on_hub)
    cosine = torch.cosine_similarity(torch.tensor(ours), theirs).min().item()
    error = ((torch.as_tensor(exact) - theirs).norm(dim=1) / theirs.norm(dim=1)).max().item()
    passed = error <= _MAX_ERROR and cosine >= MIN_COSINE
    return Verification(record.name, against, cosine, error, passed)
