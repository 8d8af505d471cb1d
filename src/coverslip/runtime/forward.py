"""The forward pass in PyTorch, which survives overflow and a lack of memory."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from coverslip.errors import CoverslipError
from coverslip.runtime.device import Queue, to_device
from coverslip.runtime.network import Network, agree, probe_tiles
from coverslip.runtime.precision import Mixed, without_batch_norms

Step = Callable[[Tensor], Tensor]


class TorchForward:
    """Takes the first of `dtypes` that stays true to float32 on the probe, or else float32."""

    @torch.no_grad()
    def __init__(
        self, network: Network, device: torch.device, dtypes: list[torch.dtype], most: int = 4
    ) -> None:
        self._network, self._device, self._most = network, device, most
        self._queue = Queue(device)
        self.probe = network.prepare(to_device(probe_tiles(), device))
        module, self.precision = without_batch_norms(self._build(), self.probe), "float32"
        if dtypes:
            self.exact_probe = module(self.probe)
        for dtype in dtypes:
            module = Mixed(module, dtype, network.float32_modules)
            with suppress(RuntimeError):  # a layer of the user's that has no 16-bit form
                if agree(module(self.probe), self.exact_probe):
                    self.precision = str(dtype).removeprefix("torch.")
                    break
            del module  # its weights are rounded, and take room
            module = without_batch_norms(self._build(), self.probe)
        self.module = module
        self.full_step: Step = module
        """For batches that are nearly full. `tuning` may put a faster one here."""

    def _build(self) -> nn.Module:
        module = self._network.build().to(self._device)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        return module

    @cached_property
    def _exact(self) -> nn.Module:
        return self._build()

    def __call__(self, tiles: Tensor) -> np.ndarray:
        if len(tiles) > (most := self._most):
            return np.concatenate([self(part) for part in tiles.split(most)])
        try:
            return self._run(tiles)
        except torch.OutOfMemoryError:
            if len(tiles) == 1:
                raise self.too_small(self._device) from None
        # Outside the handler, so that the failed batch's tensors are freed first.
        self._most, self.full_step = min(self._most, len(tiles) // 2), self.module
        return self(tiles)

    @staticmethod
    def too_small(device: torch.device) -> CoverslipError:
        return CoverslipError(
            f"{device} has too little free memory for this encoder. Free it, or pass --device cpu."
        )

    @torch.inference_mode()
    def _run(self, tiles: Tensor) -> np.ndarray:
        step = self.full_step if len(tiles) > 0.75 * self._most else self.module
        vectors = self._queue.run(lambda: step(self._network.prepare(tiles)))
        if self.precision != "float32" and not np.isfinite(vectors).all():
            vectors = self._queue.run(lambda: self._exact(self._network.prepare(tiles)))
        return vectors
