"""The fastest forward pass that a device supports while staying true to float32."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from coverslip.errors import CoverslipError
from coverslip.runtime.device import cpu_has_bfloat16
from coverslip.runtime.onnx_forward import OnnxForward


@dataclass(frozen=True)
class Network:
    build: Callable[[], nn.Module]
    key: str
    """Names the network and its weights in the cache of exported graphs."""
    input_px: int
    float32_modules: tuple[str, ...]


class Forward(Protocol):
    precision: str

    def __call__(self, images: Tensor) -> np.ndarray:
        """Safe to call from several threads."""


def batch_size(device: torch.device) -> int:
    # On a CPU each core runs its own small batch, which then stays in its cache.
    return 4 if device.type == "cpu" else 64


def tuned_forward(network: Network, device: torch.device) -> Forward:
    if device.type != "cpu":
        return TorchForward(network, device, torch.float16)
    if cpu_has_bfloat16():
        return TorchForward(network, device, torch.bfloat16)
    return OnnxForward(network.build, network.key, network.input_px)


def _fold_batch_norms(module: nn.Module) -> None:
    """Fold each batch norm into the convolution declared just before it."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, nn.Identity())
    for child in module.children():
        _fold_batch_norms(child)


class _InFloat32(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, *args: object, **kwargs: object) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.inner(x.float(), *args, **kwargs)


class TorchForward:
    """Matrix products in 16 bits; norms, a transformer's residuals and the chosen layers in 32."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        self._network, self._device, self._dtype = network, device, dtype
        self.precision = str(dtype).removeprefix("torch.")
        # An accelerator takes one batch at a time, while the other threads decode.
        self._turn: AbstractContextManager = (
            nullcontext() if device.type == "cpu" else threading.Lock()
        )
        self._most = batch_size(device)
        module = network.build()
        _fold_batch_norms(module)
        kept = tuple(f"{name}." for name in network.float32_modules)
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and not f"{name}.".startswith(kept):
                layer.to(dtype)
        for name in network.float32_modules:
            module.set_submodule(name, _InFloat32(module.get_submodule(name)))
        self._module = module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def _exact(self) -> nn.Module:
        return self._network.build().to(self._device)

    def __call__(self, images: Tensor) -> np.ndarray:
        if len(images) > self._most:
            return np.concatenate([self(part) for part in images.split(self._most)])
        try:
            return self._run(images)
        except torch.OutOfMemoryError:
            if len(images) == 1:
                raise CoverslipError(
                    f"{self._device} has too little free memory for one tile. Free it, or pass "
                    "--device cpu."
                ) from None
        # Outside the handler, so that the failed batch's tensors are freed first.
        self._most = min(self._most, len(images) // 2)
        return self(images)

    def _run(self, images: Tensor) -> np.ndarray:
        with self._turn, torch.inference_mode():
            with torch.autocast(self._device.type, self._dtype):
                vectors = self._module(images).float()
            if not vectors.isfinite().all():
                vectors = self._exact(images)
            return vectors.cpu().numpy()
