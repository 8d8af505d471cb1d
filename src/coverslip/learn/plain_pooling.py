"""One layer on each tile, then the mean or the maximum of each of its units."""

from torch import Tensor, nn

from coverslip.learn.packed import BagNetwork, Packed


class PlainPooling(BagNetwork):
    def __init__(self, width: int, outputs: int, size: int, *, maximum: bool) -> None:
        super().__init__()
        self.project, self.classify = nn.Linear(width, size), nn.Linear(size, outputs)
        self.maximum = maximum

    def forward(self, batch: Packed) -> tuple[Tensor, None]:
        hidden = batch.linear(self.project.weight, self.project.bias).relu_()
        if self.maximum:
            pooled = hidden.gather(0, batch.argmax(hidden))
        else:
            pooled = batch.sum(hidden) / batch.counts[:, None]
        return self.classify(batch.dropout(pooled, 0.25)), None
