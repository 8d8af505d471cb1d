"""Building a record's network and loading its weights strictly. No downloaded code is run."""

import re
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

from coverslip.encoders.layouts import LAYOUTS, read_checkpoint
from coverslip.encoders.pooling import AttentionPool, ClassAndMean, ClassTokenBlock, TwoScales
from coverslip.encoders.record import AnyEncoder, Encoder
from coverslip.encoders.weights import with_file
from coverslip.errors import CoverslipError, some


def timm_keywords(encoder: Encoder) -> dict[str, Any]:
    """A record's options are plain data, as they go into its key. timm wants some as classes."""
    from timm.layers import SwiGLUPacked

    options = {name: value for name, value in encoder.options.items() if name != "conv_stem"}
    if options.pop("swiglu", False):
        options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    if eps := options.pop("norm_eps", None):
        options["norm_layer"] = partial(nn.LayerNorm, eps=eps)
    return options


def _conv_stem(width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, width // 8), (width // 8, width // 4)):
        layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(width // 4, width, 1))


def _tile_network(encoder: Encoder) -> nn.Module:
    import timm

    network: Any = timm.create_model(encoder.architecture, num_classes=0, **timm_keywords(encoder))
    if encoder.options.get("conv_stem"):
        network.patch_embed.proj = _conv_stem(network.embed_dim)
    match encoder.pooling:
        case "stage-3":
            network.layer4 = nn.Identity()
        case "projected":
            network.head = nn.Linear(network.embed_dim, encoder.width, bias=False)
        case "class+mean":
            network.global_pool, network.head = "", ClassAndMean(network.num_prefix_tokens)
        case "conch" | "conch-1.5":
            widths, biased = (network.embed_dim, encoder.width), encoder.pooling == "conch"
            network.global_pool, network.head = "", AttentionPool(*widths, bias=biased, normed=True)
    return network


def empty_network(record: AnyEncoder) -> nn.Module:
    """The network with no values in it yet."""
    # Swin computes tables that no checkpoint holds, so it needs real memory.
    with nullcontext() if record.layout == "ctranspath" else torch.device("meta"):
        if isinstance(record, Encoder):
            return _tile_network(record)
        from coverslip.encoders.slide_networks import LongNet, Titan

        return {"titan": Titan, "longnet": LongNet}[record.layout](record.tiles.width)


def _load(record: AnyEncoder, network: Any) -> None:
    path, layout = with_file(record).weights.path, LAYOUTS[record.layout]
    assert path
    state = {
        key: tensor
        for key, tensor in read_checkpoint(path).items()
        if not any(re.search(pattern, key) for pattern in record.unused_keys)
    }
    try:
        state = layout.convert(state)
        if isinstance(record, Encoder) and record.published_grid:
            sides = record.published_grid, network.patch_embed.grid_size[0]
            state["pos_embed"] = layout.fit_positions(state["pos_embed"], *sides)
        outcome = network.load_state_dict(state, strict=False, assign=True)
        faults = {"lacks": outcome.missing_keys, "also holds": outcome.unexpected_keys}
        fault = "; ".join(f"it {verb} {some(keys, 3)}" for verb, keys in faults.items() if keys)
    except KeyError as error:
        fault = f"it lacks {error}"
    except RuntimeError:
        fault = "its tensors have other shapes"
    if fault:
        raise CoverslipError(
            f"{path}: is not {record.name} as published: {fault}. "
            f"Check that it came from {record.weights.origin}."
        )


def load_network(record: AnyEncoder) -> nn.Module:
    """The float32 network. A tile encoder's maps normalised images to one vector each."""
    if isinstance(record, Encoder) and record.build:
        return record.build().float().eval().requires_grad_(False)
    network: Any = empty_network(record)
    _load(record, network)
    if isinstance(record, Encoder):
        if network.global_pool == "token":
            network.blocks[-1] = ClassTokenBlock(network.blocks[-1])
        if record.pooling == "two-scale":
            network = TwoScales(network)
    return network.eval().requires_grad_(False)
