"""Gated attention pooling (Ilse, Tomczak and Welling, 2018), and CLAM (Lu and colleagues, 2021)."""

import torch
from torch import Tensor, nn

from coverslip.learn.objectives import Objective
from coverslip.learn.packed import BagNetwork, Packed

_DROPOUT = 0.25
_CLUSTERED_TILES, _BAG_SHARE = 8, 0.7


class Abmil(BagNetwork):
    def __init__(self, width: int, outputs: int, size: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, size)
        self.gates = nn.Linear(size, size)
        self.score = nn.Linear(size // 2, 1, bias=False)
        self.classify = nn.Linear(size, outputs)

    def forward(self, batch: Packed) -> tuple[Tensor, Tensor]:
        hidden = batch.linear(self.project.weight, self.project.bias).relu_()
        attention = batch.softmax(self.score(_gated(self.gates(hidden))))
        return self.classify(batch.dropout(batch.sum(attention * hidden), _DROPOUT)), attention[
            :, 0
        ]


def _gated(both: Tensor) -> Tensor:
    content, gate = both.chunk(2, dim=1)
    return content.contiguous().tanh() * gate.contiguous().sigmoid()


class Clam(BagNetwork):
    """With one attention branch, or with one for each output."""

    def __init__(self, width: int, outputs: int, size: int, *, branched: bool) -> None:
        super().__init__()
        self.project = nn.Linear(width, size)
        self.gates = nn.Linear(size, size)
        self.score = nn.Linear(size // 2, outputs if branched else 1)
        self.classify = nn.Linear(size, outputs)
        self.cluster = nn.Linear(size, 2 * max(outputs, 2))

    def _pool(self, batch: Packed) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        hidden = batch.dropout(
            batch.linear(self.project.weight, self.project.bias).relu_(), _DROPOUT
        )
        # Dropping from both gates is the same as dropping this much from their product.
        scores = self.score(batch.dropout(_gated(self.gates(hidden)), 1 - (1 - _DROPOUT) ** 2))
        attention = batch.softmax(scores)
        # The classifier is linear, so it may come before the pooling, which is then narrow.
        return batch.sum(attention * self.classify(hidden)), attention, scores, hidden

    def forward(self, batch: Packed) -> tuple[Tensor, Tensor]:
        outputs, attention, _, _ = self._pool(batch)
        return outputs, attention.mean(dim=1)

    def loss(self, batch: Packed, objective: Objective, rows: Tensor) -> Tensor:
        outputs, attention, scores, hidden = self._pool(batch)
        groups = objective.groups[rows]
        if objective.one_output_a_group and scores.shape[1] > 1:
            ranking = scores.gather(1, groups[batch.bag, None])[:, 0]
        else:
            ranking = attention.mean(dim=1)
        clustering = self.instance_loss(batch, hidden, ranking.detach(), groups)
        return _BAG_SHARE * objective.loss(outputs, rows) + (1 - _BAG_SHARE) * clustering

    def instance_loss(
        self, batch: Packed, hidden: Tensor, ranking: Tensor, groups: Tensor
    ) -> Tensor:
        """The bag's own class tells its most attended tiles from its least. Group -1 is skipped."""
        most = min(_CLUSTERED_TILES, max(batch.sizes))
        ends = [batch.padded(sign * ranking, -torch.inf).topk(most)[1] for sign in (-1, 1)]
        # No tile of a small bag may be at both ends.
        taken = torch.where(groups < 0, 0, (batch.counts // 2).clamp(max=most))[:, None]
        used = (torch.arange(most, device=hidden.device) < taken) / (2 * taken).clamp(min=1)
        rows = (torch.stack(ends) + batch.starts[:, None]).clamp(max=len(hidden) - 1)
        logits = self.cluster(hidden.index_select(0, rows.flatten())).view(*rows.shape, -1, 2)
        own = logits.take_along_dim(groups.clamp(min=0).view(1, -1, 1, 1, 1), dim=3)[:, :, :, 0]
        least, top = own.log_softmax(dim=3)
        return -((least[..., 0] + top[..., 1]) * used).sum() / len(groups)
