"""Choosing the device, getting work to it, and sharing the cores."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from coverslip.errors import CoverslipError


def choose_devices(name: str = "auto") -> tuple[torch.device, ...]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = gpus + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    groups = {"auto": gpus or usable[:1], "cuda": gpus or [name]}
    wanted = groups.get(name.casefold()) or name.casefold().replace(" ", "").split(",")
    if not set(wanted) <= set(usable) or (len(wanted) > 1 and not set(wanted) <= set(gpus)):
        raise CoverslipError(
            f"--device {name}: not available here. Choose from auto, {', '.join(usable)}."
        )
    return tuple(map(torch.device, dict.fromkeys(wanted)))


def choose_device(name: str = "auto") -> torch.device:
    """For work that takes one."""
    return choose_devices(name)[0]


def has_room(device: torch.device) -> bool:
    """A GPU that is mostly full is someone else's."""
    try:
        free, total = torch.cuda.mem_get_info(device) if device.type == "cuda" else (1, 1)
    except RuntimeError:
        return False
    return free > total / 4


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


_THREAD = threading.local()


def own_stream(device: torch.device) -> AbstractContextManager:
    """Gives the calling thread a CUDA stream of its own, so its copies overlap the encoder."""
    if device.type != "cuda":
        return nullcontext()
    streams = vars(_THREAD).setdefault("streams", {})
    if device not in streams:
        streams[device] = torch.cuda.Stream(device)
    return torch.cuda.stream(streams[device])


def to_device(pixels: np.ndarray, device: torch.device) -> Tensor:
    """(tiles, height, width, 3) uint8 to (tiles, 3, height, width) uint8, channels last."""
    tiles = torch.from_numpy(pixels)
    if device.type == "cuda":
        tiles = tiles.pin_memory().to(device, non_blocking=True)
    return tiles.to(device).permute(0, 3, 1, 2)


class Queue:
    """Runs the steps of several threads on one device: side by side on a CPU, else in turn."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._turn: AbstractContextManager = (
            nullcontext() if device.type == "cpu" else threading.Lock()
        )
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def run(self, step: Callable[[], Tensor]) -> np.ndarray:
        if self._stream is None:
            with self._turn:
                return step().cpu().numpy()
        # The lock covers only the queueing, so the next batch is waiting when this one ends.
        with self._turn:
            self._stream.wait_stream(torch.cuda.current_stream(self._device))
            with torch.cuda.stream(self._stream):
                output = step()
            done = self._stream.record_event(torch.cuda.Event(blocking=True))
        done.synchronize()
        return output.cpu().numpy()
