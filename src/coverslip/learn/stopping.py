"""When to stop training."""

import math
from dataclasses import dataclass

from coverslip.settings.study import LONG_PATIENCE, PATIENCE

_GAIN, _SHARE_OF_GAIN = 1e-3, 0.05  # an epoch must gain both: so much, and of all gained so far
_FLAT = 0.04


@dataclass
class Stopping:
    patience: int | None
    first: float | None = None
    best: float = math.inf
    waited: int = 0

    def is_due(self, loss: float) -> bool:
        """Give it each epoch's loss on the held rows."""
        self.first = loss if self.first is None else self.first
        gained = loss < self.best - max(_GAIN, _SHARE_OF_GAIN * (self.first - loss))
        self.waited, self.best = 0 if gained else self.waited + 1, min(self.best, loss)
        # Attention can take a while to find rare tiles. Until then the loss is flat, not rising.
        searching = self.first - self.best < _FLAT and loss - self.best < _FLAT
        return self.waited >= (self.patience or (LONG_PATIENCE if searching else PATIENCE))
