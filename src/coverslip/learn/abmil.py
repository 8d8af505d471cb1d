"""Gated attention pooling (Ilse, Tomczak and Welling, 2018), on bags packed end to end."""

import torch
from torch import Tensor, nn


class Abmil(nn.Module):
    def __init__(self, width: int, classes: int, hidden: int = 128, gate: int = 64) -> None:
        super().__init__()
        self.project = nn.Linear(width, hidden)
        self.gates = nn.Linear(hidden, 2 * gate)
        self.score = nn.Linear(gate, 1, bias=False)
        self.dropout = nn.Dropout(0.25)
        self.classify = nn.Linear(hidden, classes)

    def forward(self, tiles: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Map (all tiles, width) and each bag's size to logits, and each tile's attention."""
        hidden = self.project(tiles).relu_()
        content, gate = self.gates(hidden).chunk(2, dim=1)
        scores = self.score(content.tanh() * gate.sigmoid()).squeeze(1)
        bag = torch.repeat_interleave(sizes, output_size=len(tiles))
        member = bag == torch.arange(len(sizes), device=tiles.device)[:, None]
        attention = torch.where(member, scores, -torch.inf).softmax(dim=1)
        return self.classify(self.dropout(attention @ hidden)), attention.sum(dim=0)
