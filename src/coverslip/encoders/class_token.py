"""Skipping the work of a transformer's last block that its class token never sees."""

from typing import Any

from torch import Tensor, nn


class ClassTokenBlock(nn.Module):
    """A timm block that returns only the class token, with the same value."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        joined = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        query, key, value = joined.permute(2, 0, 3, 1, 4).unbind(0)
        query, key = attention.q_norm(query[:, :, :1]), attention.k_norm(key)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value)
        token = tokens[:, :1] + block.ls1(attention.proj(mixed.transpose(1, 2).flatten(2)))
        return token + block.ls2(block.mlp(block.norm2(token)))
