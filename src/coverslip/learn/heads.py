"""Networks on one vector a sample: a linear layer, and one with a hidden layer."""

from torch import Tensor, nn

from coverslip.learn.packed import BagNetwork, Packed


class LinearHead(BagNetwork):
    def __init__(self, width: int, outputs: int, size: int) -> None:
        super().__init__()
        self.classify = nn.Linear(width, outputs)
        # An early stop would leave a random start behind.
        nn.init.zeros_(self.classify.weight)

    def forward(self, batch: Packed) -> tuple[Tensor, None]:
        return self.classify(batch.scaled()), None


class Mlp(BagNetwork):
    def __init__(self, width: int, outputs: int, size: int) -> None:
        super().__init__()
        self.project, self.classify = nn.Linear(width, size), nn.Linear(size, outputs)

    def forward(self, batch: Packed) -> tuple[Tensor, None]:
        return self.classify(batch.dropout(self.project(batch.scaled()).relu_(), 0.25)), None
