"""Training that fills a budget of time or of steps, and ends with its schedule."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from coverslip.errors import CoverslipError

log = logging.getLogger("coverslip.progress")

_WARM_UP = 0.03

History: TypeAlias = pd.DataFrame
"""step, seconds, loss"""


@dataclass(frozen=True)
class Budget:
    seconds: float
    steps: int | None = None
    """If set, the time does not count."""


def optimise(
    weights: list[Tensor], loss: Callable[[], Tensor], rate: float, budget: Budget, decay: float = 0
) -> History:
    """AdamW, with a rate that rises briefly and then falls on a cosine."""
    optimiser, device = (
        torch.optim.AdamW(weights, rate, weight_decay=decay, fused=True),
        weights[0].device,
    )
    halved = device.type == "cuda" and torch.cuda.is_bf16_supported()
    rows: list[tuple[int, float, float]] = []
    started = time.perf_counter()
    for step in count():
        spent = time.perf_counter() - started
        if (done := step / budget.steps if budget.steps else spent / budget.seconds) >= 1 and step:
            break
        share = min((done + 1e-3) / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        optimiser.param_groups[0]["lr"] = rate * share
        optimiser.zero_grad()
        try:
            with torch.autocast(device.type, torch.bfloat16, enabled=halved):
                value = loss()
            value.backward()
        except torch.OutOfMemoryError:
            raise CoverslipError(f"{device} has too little memory. Lower --batch-size.") from None
        torch.nn.utils.clip_grad_norm_(weights, 2)
        optimiser.step()
        rows.append((step + 1, spent, value.item()))
        if not math.isfinite(rows[-1][2]):
            raise CoverslipError("The loss became NaN or infinite. Lower --rate.")
        log.info(
            f"Step {step + 1:,}, {done:.0%} done, loss {np.mean([r[2] for r in rows[-50:]]):.3f}"
        )
    return pd.DataFrame(rows, columns=["step", "seconds", "loss"])
