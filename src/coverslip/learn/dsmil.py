"""DSMIL (Li, Li and Eliceiri, 2021): tiles are weighed by their likeness to the critical one."""

import torch
from torch import Tensor, nn

from coverslip.learn.objectives import Objective
from coverslip.learn.packed import BagNetwork, Packed


class Dsmil(BagNetwork):
    def __init__(self, width: int, outputs: int, size: int) -> None:
        super().__init__()
        self.instance = nn.Linear(width, outputs)
        inner = size // 4
        self.project, self.query = nn.Linear(width, inner), nn.Linear(inner, inner)
        self.classify = nn.Linear(outputs * width, outputs)
        # It sees the features directly, so an early stop would leave its random start behind.
        nn.init.zeros_(self.classify.weight)

    def _streams(self, batch: Packed) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.instance.out_features
        # The classifier is linear, so it may come before the pooling, which is then narrow.
        weights = (
            self.instance.weight,
            self.project.weight,
            self.classify.weight.view(outputs**2, -1),
        )
        alone, hidden, votes = batch.linear(torch.cat(weights)).split(list(map(len, weights)), 1)
        alone = alone + self.instance.bias
        queries, critical = (
            self.query((hidden + self.project.bias).relu_()).tanh(),
            batch.argmax(alone),
        )
        keys = queries[critical].index_select(0, batch.bag)
        attention = batch.softmax((keys * queries[:, None]).sum(dim=2) / queries.shape[1] ** 0.5)
        votes = votes.unflatten(1, (outputs, outputs)) * attention[:, None]
        pooled = batch.sum(votes.sum(dim=2)) + self.classify.bias
        return pooled, alone.gather(0, critical), attention

    def forward(self, batch: Packed) -> tuple[Tensor, Tensor]:
        pooled, _, attention = self._streams(batch)
        return pooled, attention.mean(dim=1)

    def loss(self, batch: Packed, objective: Objective, rows: Tensor) -> Tensor:
        # Choosing the critical tile passes no gradient, so its stream needs a loss of its own.
        pooled, highest, _ = self._streams(batch)
        return (objective.loss(pooled, rows) + objective.loss(highest, rows)) / 2
