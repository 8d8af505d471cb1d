"""Reading a published checkpoint, and giving its tensors the names of our networks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from coverslip.errors import CoverslipError

State = dict[str, Tensor]
Renames = tuple[tuple[str, str | Callable[[re.Match], str]], ...]


def read_checkpoint(path: Path) -> State:
    """Tensors only: a file that would run code is refused."""
    try:
        # The hub's cache holds links to files with no extension, so the link's name decides.
        if path.suffix == ".safetensors":
            stored: dict = safetensors.torch.load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        state = stored.get("model", stored.get("state_dict", stored))
        return {
            key.removeprefix("module."): tensor.float() if tensor.is_floating_point() else tensor
            for key, tensor in state.items()
        }
    except Exception as error:  # each way of being damaged has a type of its own
        raise CoverslipError(
            f"{path}: is damaged, or holds more than tensors, which could run code when loaded "
            f"({type(error).__name__}). Download it again."
        ) from None


def _split(state: State, key: str, parts: tuple[str, ...], ending: str) -> None:
    for part, tensor in zip(parts, state.pop(key).chunk(len(parts)), strict=True):
        state[f"head.{part}.{ending}"] = tensor


def _split_pooler(state: State) -> None:
    for ending in ("weight", "bias"):
        if f"head.attn.in_proj_{ending}" in state:
            _split(state, f"head.attn.in_proj_{ending}", ("to_q", "to_k", "to_v"), ending)
    if "head.to_kv.weight" in state:
        _split(state, "head.to_kv.weight", ("to_k", "to_v"), "weight")


def _place_registers(state: State) -> None:
    """timm keeps no position for the class token of a network with registers."""
    if "reg_token" in state:
        state["cls_token"] = state["cls_token"] + state["pos_embed"][:, :1]
        state["pos_embed"] = state["pos_embed"][:, 1:]


def _add_batch_axes(state: State) -> None:
    state["cls_token"], state["pos_embed"] = (
        state["cls_token"][None, None],
        state["pos_embed"][None],
    )


def _skip_padding_rows(state: State) -> None:
    state["pos_embed"] = state["pos_embed"][None, 2:]


def _bicubic(grid: Tensor, side: int) -> Tensor:
    return torch.nn.functional.interpolate(grid, side, mode="bicubic")


def _antialiased(grid: Tensor, side: int) -> Tensor:
    return torch.nn.functional.interpolate(grid, side, mode="bicubic", antialias=True)


def _overshot(grid: Tensor, side: int) -> Tensor:
    factor = (side + 0.1) / grid.shape[-1]
    return torch.nn.functional.interpolate(grid, scale_factor=factor, mode="bicubic")


@dataclass(frozen=True)
class Layout:
    renames: Renames = ()
    """Applied in order. Separate projections are named attn.q, attn.k and attn.v, then joined."""
    finish: Callable[[State], None] = lambda state: None
    resample: Callable[[Tensor, int], Tensor] = _bicubic
    """The authors' own rule for the position table. Each gives other features."""

    def convert(self, published: State) -> State:
        state = {}
        for key, tensor in published.items():
            for pattern, name in self.renames:
                key = re.sub(pattern, name, key)
            state[key] = tensor
        for key in [key for key in state if ".attn.q." in key]:
            parts = [state.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
            state[key.replace(".q.", ".qkv.")] = torch.cat(parts)
        self.finish(state)
        return state

    def fit_positions(self, table: Tensor, published_side: int, side: int) -> Tensor:
        prefix, grid = table.split([table.shape[1] - published_side**2, published_side**2], dim=1)
        grid = self.resample(grid.unflatten(1, (published_side, -1)).permute(0, 3, 1, 2), side)
        return torch.cat([prefix, grid.flatten(2).transpose(1, 2)], dim=1)


_TRANSFORMERS: Renames = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.attention\.(\w)\w+", r"attn.\1"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"mlp\.weights_in|intermediate\.dense", "mlp.fc1"),
    (r"mlp\.weights_out|output\.dense", "mlp.fc2"),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    ("^layernorm", "norm"),
)
_FAIRSEQ_ATTENTION: Renames = (
    (r"^encoder\.layers\.", "blocks."),
    (r"self_attn\.([qkv])_proj", r"attn.\1"),
    (r"self_attn\.out_proj", "attn.proj"),
)
_CLIP: Renames = (
    (r"^vision_model\.", ""),
    (r"^embeddings\.class_embedding", "cls_token"),
    (r"^embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^embeddings\.patch_embedding", "patch_embed.proj"),
    *_FAIRSEQ_ATTENTION,
    ("layer_norm", "norm"),
    ("^pre_layrnorm", "norm_pre"),
    ("^post_layernorm", "norm"),
    ("^visual_projection", "head"),
)
_TORCHSCALE: Renames = (
    *_FAIRSEQ_ATTENTION,
    ("self_attn_layer_norm", "norm1"),
    (r"self_attn\.inner_attn_ln", "attn.norm"),
    ("final_layer_norm", "norm2"),
    (r"ffn\.ffn_layernorm", "mlp.norm"),
    (r"ffn\.", "mlp."),
)
_MUSK: Renames = (
    (r"^beit3\.|\.A(?=\.)", ""),
    (r"^vision_embed\.cls_token", "cls_token"),
    ("^vision_embed", "patch_embed"),
    (r"^encoder\.embed_positions\.weight", "pos_embed"),
    (r"^encoder\.layer_norm", "norm"),
    *_TORCHSCALE,
)
_POOLER: Renames = (
    (r"^(visual\.|vision_encoder\.)?(trunk\.)?", ""),
    (r"^attn_pool_contrast(ive)?\.", "head."),
    (r"^head\.attn\.([qkv])_proj_weight", r"head.to_\1.weight"),
    (r"^head\.attn\.out_proj", "head.to_out"),
    ("^ln_contrast", "head.ln_out"),
)
# timm merges patches at the start of a stage, where its older Swin did so at the end of the last.
_OLD_SWIN: Renames = (
    (r"^layers\.(\d)\.downsample", lambda m: f"layers.{int(m[1]) + 1}.downsample"),
)

LAYOUTS = {
    "timm": Layout(resample=_antialiased),
    "transformers-vit": Layout(_TRANSFORMERS),
    "transformers-dinov2": Layout(_TRANSFORMERS, _place_registers),
    "transformers-clip": Layout(_CLIP, _add_batch_axes),
    "ctranspath": Layout(_OLD_SWIN),
    "conch": Layout(_POOLER, _split_pooler),
    "conch-1.5": Layout(_POOLER, _split_pooler, _overshot),
    "musk": Layout(_MUSK, _skip_padding_rows),
    "titan": Layout((*_POOLER, (r"\.modules_list", "")), _split_pooler),
    "longnet": Layout(
        (
            *_TORCHSCALE,
            (r"^patch_embed\.proj", "patch_embed"),
            (r"^encoder\.layer_norm", "last_norm"),
        )
    ),
}
