"""TITAN and Prov-GigaPath's LongNet: from a slide's tile features and grid cells to one vector."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from coverslip.encoders.long_attention import alibi_attention, dilated_attention
from coverslip.encoders.pooling import AttentionPool

_WIDTH, _ROWS_AT_ONCE = 768, 2048


def _blocks(depth: int, heads: int, eps: float, inner_norms: bool) -> nn.ModuleList:
    options: dict[str, Any] = {"scale_attn_norm": inner_norms, "scale_mlp_norm": inner_norms}
    options |= {"qkv_bias": True, "norm_layer": partial(nn.LayerNorm, eps=eps)}
    return nn.ModuleList(Block(_WIDTH, heads, **options) for _ in range(depth))


def _apply(block: Any, tokens: Tensor, attend: Callable[..., Tensor]) -> None:
    """A timm block with another attention, in place and in chunks of tokens."""
    heads = block.attn.num_heads
    chunks = [slice(row, row + _ROWS_AT_ONCE) for row in range(0, len(tokens), _ROWS_AT_ONCE)]
    joined = tokens.new_empty(3, heads, len(tokens), _WIDTH // heads)
    for rows in chunks:
        projected = block.attn.qkv(block.norm1(tokens[rows]))
        joined[:, :, rows] = projected.unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
    mixed = attend(*joined).transpose(0, 1)
    for rows in chunks:
        tokens[rows] += block.attn.proj(block.attn.norm(mixed[rows].flatten(1)))
        tokens[rows] += block.mlp(block.norm2(tokens[rows]))


class Titan(nn.Module):
    def __init__(self, tile_width: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.patch_embed = nn.Sequential(nn.Linear(tile_width, _WIDTH), nn.GELU())
        self.blocks = _blocks(depth=6, heads=12, eps=1e-6, inner_norms=False)
        self.norm = nn.LayerNorm(_WIDTH, eps=1e-6)
        self.head = AttentionPool(_WIDTH, _WIDTH, bias=True, normed=False)

    def forward(self, features: Tensor, cells: Tensor) -> Tensor:
        tokens = torch.cat([self.cls_token[0], self.patch_embed(features)])
        for block in self.blocks:
            _apply(block, tokens, partial(alibi_attention, cells=cells))
        return self.head(self.norm(tokens)[None])[0]


def _positions(cells: Tensor) -> Tensor:
    """Sines and cosines of the row, then of the column."""
    quarter = _WIDTH // 4
    rates = 10_000 ** -(torch.arange(quarter, dtype=torch.float64) / quarter)
    angles = torch.arange(int(cells.max()) + 1)[:, None] * rates
    table = torch.cat([angles.sin(), angles.cos()], dim=1).float().to(cells.device)
    return table[cells.flip(1).long()].flatten(1)


class LongNet(nn.Module):
    def __init__(self, tile_width: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.patch_embed = nn.Linear(tile_width, _WIDTH)
        self.blocks = _blocks(depth=12, heads=16, eps=1e-5, inner_norms=True)
        self.last_norm, self.norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH, eps=1e-6)

    def forward(self, features: Tensor, cells: Tensor) -> Tensor:
        tokens = torch.cat([self.cls_token[0], self.patch_embed(features).add_(_positions(cells))])
        for block in self.blocks:
            _apply(block, tokens, dilated_attention)
        # Pretraining never trained the class token, so the tiles are averaged.
        return self.norm(self.last_norm(tokens[1:]).mean(dim=0))
