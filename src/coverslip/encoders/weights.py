"""Fetching an encoder's weights and loading them strictly. No downloaded code is run."""

import math
import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from coverslip.encoders.class_token import ClassTokenBlock
from coverslip.encoders.record import Encoder
from coverslip.encoders.registry import find_encoder
from coverslip.errors import CoverslipError
from coverslip.store.keys import hash_file

_DINOV2_NAMES = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)


def fetch_weights(encoder: Encoder) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError

    try:
        found = hf_hub_download(encoder.repository, encoder.weights_file, revision=encoder.revision)
    except GatedRepoError:
        raise CoverslipError(
            f"{encoder.name}: its weights are gated. Ask for access at "
            f"https://huggingface.co/{encoder.repository}, then run `hf auth login`."
        ) from None
    except Exception as error:  # the hub's errors depend on its HTTP library
        raise CoverslipError(
            f"{encoder.name}: cannot download {encoder.repository} ({type(error).__name__}). "
            "Check the connection to huggingface.co. On a node without one, first run "
            f"`coverslip encoders download {encoder.name}` elsewhere, with the same HF_HOME."
        ) from None
    if hash_file(Path(found)) != encoder.weights_sha256:
        raise CoverslipError(
            f"{Path(found).resolve()}: is not the published {encoder.name}. "
            "Delete it, and it will be downloaded again."
        )
    return Path(found)


def download_encoder(name: str) -> Path:
    """Fetch an encoder's weights, so that later commands need no network."""
    return fetch_weights(find_encoder(name))


def _from_transformers_dinov2(state: dict[str, Tensor], tokens: int) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in state.items():
        for pattern, name in _DINOV2_NAMES:
            key = re.sub(pattern, name, key)
        renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)

    # As its authors do, without antialiasing. timm's own resampling gives other features.
    class_row, grid = renamed["pos_embed"][:, :1], renamed["pos_embed"][:, 1:]
    side = math.isqrt(grid.shape[1])
    grid = grid.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    grid = nn.functional.interpolate(grid, math.isqrt(tokens - 1), mode="bicubic")
    renamed["pos_embed"] = torch.cat([class_row, grid.flatten(2).transpose(1, 2)], dim=1)
    return renamed


def load_network(encoder: Encoder) -> nn.Module:
    """The float32 network, from normalised images to one vector each."""
    state = load_file(fetch_weights(encoder))
    state = {key: value for key, value in state.items() if not key.startswith(encoder.unused_keys)}

    import timm

    with torch.device("meta"):
        network = timm.create_model(encoder.architecture, num_classes=0, **encoder.options)
    if encoder.layout == "transformers-dinov2":
        state = _from_transformers_dinov2(state, network.get_parameter("pos_embed").shape[1])
    network.load_state_dict(state, strict=True, assign=True)
    if isinstance(network, timm.models.VisionTransformer) and network.global_pool == "token":
        network.blocks[-1] = ClassTokenBlock(network.blocks[-1])
    return network.eval().requires_grad_(False)
