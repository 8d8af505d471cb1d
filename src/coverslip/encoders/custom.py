"""Encoders from outside the catalogue: timm's, the hub's, a folder's, or a user's own module."""

import copy
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from coverslip.encoders import stock, weights
from coverslip.encoders.record import WEIGHT_FILES, Encoder, Rgb, Weights
from coverslip.encoders.registry import FOLDER, REGISTERED, in_catalogue
from coverslip.errors import CoverslipError, suggest
from coverslip.settings.sources import MAX_MPP, MIN_MPP
from coverslip.store.keys import key_of

_TILE_PX, _MPP = 256, 0.5
_PIL_BILINEAR = 2


@torch.no_grad()
def _try_out(name: str, network: nn.Module, input_px: int) -> tuple[Tensor, float]:
    """Its vectors for two fixed images, and the GFLOP for one."""
    images = torch.arange(6.0 * input_px**2).remainder(251).sin().view(2, 3, input_px, input_px)
    try:
        with FlopCounterMode(display=False) as counter:
            vectors = network(images)
        state = torch.get_rng_state()
        tries = [network(images[:1])]
        if not state.equal(torch.get_rng_state()):  # two random masks can agree by chance
            tries += [network(images[:1]) for _ in range(16)]
    except Exception as error:  # the user's code
        raise CoverslipError(
            f"{name}: fails on RGB images of {input_px} px ({type(error).__name__}: "
            f"{str(error)[:200]}). It must be an image model of that size."
        ) from error
    if not isinstance(vectors, Tensor) or vectors.ndim != 2 or len(vectors) != 2:
        found = tuple(vectors.shape) if isinstance(vectors, Tensor) else type(vectors).__name__
        raise CoverslipError(
            f"{name}: gives {found} for 2 images, not one vector each. Wrap it in a module that "
            "pools, for `coverslip.register_encoder`."
        )
    if not all((again[0] - vectors[0]).norm() <= 1e-3 * vectors[0].norm() for again in tries):
        raise CoverslipError(
            f"{name}: gives one image different vectors on two tries, or NaN. Turn off its masking "
            "or batch statistics, and pass it to `coverslip.register_encoder`."
        )
    return vectors, counter.get_total_flops() / 2e9


def _record(name: str, build: Callable[[], nn.Module], **facts: Any) -> Encoder:
    network = build().float().eval().requires_grad_(False)
    vectors, gflop = _try_out(name, network, facts["input_px"])
    if "options" not in facts:
        # Code cannot be hashed, but its effect can: coarsely, as processors round differently.
        sums = torch.stack([part.sum() for part in vectors.flatten().tensor_split(6)])
        facts["options"] = {"effect": (20 * sums / vectors.norm()).round().int().tolist()}
    defaults = {"tile_px": max(_TILE_PX, facts["input_px"]), "mpp": _MPP}
    return Encoder(
        name=name,
        about="not in the catalogue",
        commercial_use=None,
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        gflop=gflop,
        width=vectors.shape[1],
        layout="own",
        pooling="stock",
        build=build,
        **defaults | facts,
    )


def _from_timm_files(name: str, path: Path, config: dict[str, Any], origin: Weights) -> Encoder:
    def build() -> nn.Module:
        network = stock.load_timm(path, config)
        network.reset_classifier(0)
        return network

    stated = config.get("pretrained_cfg", config)
    if not {"input_size", "mean", "std"} <= stated.keys():
        raise CoverslipError(f"{name}: its {stock.CONFIG} lacks input_size, mean or std. Add them.")
    return _record(
        name,
        build,
        licence=stated.get("license") or "not stated",
        weights=origin,
        architecture=config["architecture"],
        options=config.get("model_args", {}),
        input_px=stated["input_size"][-1],
        interpolation="bilinear" if stated.get("interpolation") == "bilinear" else "bicubic",
        mean_rgb=tuple(stated["mean"]),
        std_rgb=tuple(stated["std"]),
    )


def _from_transformers_files(name: str, path: Path, config: dict, origin: Weights) -> Encoder:
    stated = stock.read_preprocessing(path.parent)
    size = stated["crop_size"] if stated.get("do_center_crop") else stated.get("size", {})
    normalised = stated.get("do_normalize")
    if not (input_px := size.get("height") or size.get("shortest_edge")):
        raise CoverslipError(f"{name}: its {stock.PREPROCESSOR} states no size. Add one.")
    scale = 1 / (255 * stated.get("rescale_factor", 1 / 255))
    scale = round(scale, 6) if stated.get("do_rescale", True) else 1 / 255

    def channels(key: str, otherwise: float) -> tuple[float, ...]:
        values = stated[key] if normalised else otherwise
        return tuple(
            scale * v for v in (values if isinstance(values, list | tuple) else [values] * 3)
        )

    return _record(
        name,
        lambda: stock.load_transformers(path.parent),
        licence="see its page",
        weights=origin,
        architecture=config.get("model_type"),
        options={"config": key_of(config)},
        input_px=input_px,
        interpolation="bilinear" if stated.get("resample") == _PIL_BILINEAR else "bicubic",
        mean_rgb=channels("image_mean", 0.0),
        std_rgb=channels("image_std", 1.0),
    )


def _from_files(name: str, path: Path, config: dict[str, Any], repository: str = "") -> Encoder:
    hub = ((repository, path.name),) if repository else ()
    origin = Weights(hub=hub, path=path, sha256=weights.checksum(path))
    read = _from_timm_files if "architecture" in config else _from_transformers_files
    return read(name, path, config, origin)


def _download(name: str, repository: str, *files: str) -> Path:
    return weights.from_hub(name, tuple((repository, file) for file in files))


def from_folder(folder: Path) -> Encoder:
    config = stock.read_json(folder / stock.CONFIG)
    path = next((folder / f for f in WEIGHT_FILES if (folder / f).is_file()), None)
    if not path:
        raise CoverslipError(f"{folder}: holds no {WEIGHT_FILES[0]}. Save it in one file.")
    return _from_files(FOLDER + folder.name, path, config)


@cache
def from_hub(repository: str) -> Encoder:
    name = f"hf:{repository}"
    config = stock.read_json(_download(name, repository, stock.CONFIG))
    if "architecture" not in config:
        try:
            _download(name, repository, stock.PREPROCESSOR)
        except CoverslipError:
            raise CoverslipError(
                f"{name}: has no {stock.PREPROCESSOR}. Choose an image model."
            ) from None
    return _from_files(name, _download(name, repository, *WEIGHT_FILES), config, repository)


@cache
def from_timm(model: str) -> Encoder:
    import timm

    stated = None
    with suppress(RuntimeError):  # an unknown tag
        stated = timm.get_pretrained_cfg(model)
    if not stated or not stated.hf_hub_id:
        advice = suggest(model, timm.list_pretrained())
        raise CoverslipError(f"timm has no pretrained model {model!r}. {advice}")
    name, own = f"timm:{model}", stated.hf_hub_filename
    files = [own] if own else WEIGHT_FILES
    config = {"architecture": model, "pretrained_cfg": stated.to_dict()}
    return _from_files(name, _download(name, stated.hf_hub_id, *files), config, stated.hf_hub_id)


def register_encoder(
    name: str,
    module: nn.Module,
    *,
    input_px: int,
    mean_rgb: Rgb,
    std_rgb: Rgb,
    tile_px: int = _TILE_PX,
    mpp: float = _MPP,
    interpolation: Literal["bilinear", "bicubic"] = "bicubic",
    licence: str = "your own",
) -> str:
    """Make a copy of `module` an encoder for this process, and return `name`.

    It takes (images, 3, input_px, input_px), scaled to 0..1 and normalised, and gives vectors.
    """
    if in_catalogue(name):
        raise CoverslipError(f"There is already an encoder {name!r}. Choose another name.")
    colours = (
        len(mean_rgb) == len(std_rgb) == 3 and max(*mean_rgb, *std_rgb) <= 1 and min(std_rgb) > 0
    )
    sizes = MIN_MPP <= mpp <= MAX_MPP and 16 <= tile_px <= 2048
    if not (colours and sizes and interpolation in ("bilinear", "bicubic")):
        raise CoverslipError(
            f"{name}: mean_rgb and std_rgb take three numbers from 0 to 1, interpolation is "
            f"bilinear or bicubic, tile_px is 16 to 2048, and mpp is {MIN_MPP} to {MAX_MPP:g}."
        )
    frozen, digest = copy.deepcopy(module).cpu().float(), hashlib.sha256()
    for tensor in frozen.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    REGISTERED[name.casefold()] = _record(
        name,
        lambda: copy.deepcopy(frozen),
        licence=licence,
        weights=Weights(sha256=digest.hexdigest()),
        architecture="module",
        tile_px=tile_px,
        mpp=mpp,
        input_px=input_px,
        interpolation=interpolation,
        mean_rgb=tuple(map(float, mean_rgb)),
        std_rgb=tuple(map(float, std_rgb)),
    )
    return name
