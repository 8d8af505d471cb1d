"""Choosing the device, and sharing the cores."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from coverslip.errors import CoverslipError


def choose_device(name: str = "auto") -> torch.device:
    usable = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": usable[0], "cuda": "cuda:0"}.get(name.casefold(), name.casefold())
    if wanted not in usable:
        raise CoverslipError(
            f"--device {name}: not available here. Choose from auto, {', '.join(usable)}."
        )
    return torch.device(wanted)


def cpu_has_bfloat16() -> bool:
    """Whether it computes in bfloat16 natively. Emulated, that is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
