"""A network's cheaper forms: batch norms folded away, and matrix products in 16 bits."""

import copy
from contextlib import suppress
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from coverslip.runtime.network import agree

_SAME = 0.999999


def _fold(module: nn.Module) -> nn.Module:
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, nn.Identity())
    for child in module.children():
        _fold(child)
    return module


def without_batch_norms(module: nn.Module, probe: Tensor) -> nn.Module:
    """Fold each into the convolution declared before it, if the network also calls them so."""
    if any(type(layer) is nn.BatchNorm2d for layer in module.modules()):
        with suppress(RuntimeError, AssertionError):  # their widths differ
            folded = _fold(copy.deepcopy(module))
            if agree(folded(probe), module(probe), _SAME):
                return folded
    return module


class _InFloat32(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, *args: object, **kwargs: object) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.inner(x.float(), *args, **kwargs)


class Mixed(nn.Module):
    """Matrix products in `dtype`; norms, a transformer's residuals and `kept` layers in float32."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, kept: tuple[str, ...]) -> None:
        super().__init__()
        self.module, self.dtype = module, dtype
        for name, layer in module.named_modules():
            is_kept = f"{name}.".startswith(tuple(f"{own}." for own in kept))
            if isinstance(layer, nn.Linear | nn.Conv2d) and not is_kept:
                layer.to(dtype)
        for name in kept:
            module.set_submodule(name, _InFloat32(module.get_submodule(name)))

    def forward(self, images: Tensor) -> Tensor:
        # Autocast's cache of weights does not outlive a CUDA graph's capture.
        with torch.autocast(images.device.type, self.dtype, cache_enabled=False):
            return self.module(images).float()
