"""The ways from a transformer's tokens to one vector."""

from typing import Any

import torch
from torch import Tensor, nn


class ClassTokenBlock(nn.Module):
    """A last timm block that computes only the class token, with the same value."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        joined = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        query, key, value = joined.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = nn.functional.scaled_dot_product_attention(query[:, :, :1], key, value)
        mixed = attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
        token = tokens[:, :1] + block.ls1(mixed)
        return token + block.ls2(block.mlp(block.norm2(token)))


class ClassAndMean(nn.Module):
    def __init__(self, prefix_tokens: int) -> None:
        super().__init__()
        self.prefix_tokens = prefix_tokens

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, 0], tokens[:, self.prefix_tokens :].mean(dim=1)], dim=1)


class AttentionPool(nn.Module):
    """One learned query attends to all tokens, in 8 heads, with no residual."""

    def __init__(self, token_width: int, width: int, *, bias: bool, normed: bool) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, width))
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(token_width)
        self.to_q, self.to_out = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
        self.to_k, self.to_v = (nn.Linear(token_width, width, bias) for _ in "kv")
        self.ln_out = nn.LayerNorm(width) if normed else nn.Identity()

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.ln_k(tokens)
        query = self.to_q(self.ln_q(self.query)).expand(tokens.shape[0], 1, -1)
        parts = (query, self.to_k(tokens), self.to_v(tokens))
        query, key, value = (part.unflatten(2, (8, -1)).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.ln_out(self.to_out(mixed.flatten(1)))


class TwoScales(nn.Module):
    """The whole image's vector, then the mean of its four quadrants' at twice the size."""

    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, images: Tensor) -> Tensor:
        larger = nn.functional.interpolate(images, scale_factor=2, mode="bicubic")
        parts = [self.trunk(part) for half in larger.chunk(2, 2) for part in half.chunk(2, 3)]
        return torch.cat([self.trunk(images), torch.stack(parts).mean(dim=0)], dim=1)
