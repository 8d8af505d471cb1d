"""CUDA graphs and compilation. Each is kept only if it is right, and faster on this device."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from coverslip.errors import CoverslipError
from coverslip.runtime.forward import Step, TorchForward
from coverslip.runtime.network import agree
from coverslip.store.atomic import write_file
from coverslip.store.cache import cache_folder
from coverslip.store.keys import key_of

log = logging.getLogger("coverslip")

# The job's length from which compiling repays its own time: the first time, and from the cache.
_COMPILE_FROM_S, _RECOMPILE_FROM_S = 600, 90
_WORTHWHILE = 0.97


class Padded:
    """Gives `step` batches of one size, so that it is compiled and captured once."""

    def __init__(self, step: Step, batch: Tensor) -> None:
        self._step, self._input = step, batch.clone()

    def whole(self) -> Tensor:
        return self._step(self._input)

    def __call__(self, images: Tensor) -> Tensor:
        self._input[: len(images)] = images
        return self.whole()[: len(images)].clone()


class Graphed(Padded):
    """Replays the step's kernels, which frees Python's lock for the threads that decode."""

    def __init__(self, step: Step, batch: Tensor) -> None:
        super().__init__(step, batch)
        warming = torch.cuda.Stream()
        warming.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warming):
            for _ in range(2):
                step(self._input)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=warming):  # its default is on the first GPU
            self._output = step(self._input)

    def whole(self) -> Tensor:
        self._graph.replay()
        return self._output


def seconds_for(step: Step, batch: Tensor, repeats: int = 3) -> float:
    step(batch).cpu()
    started = time.perf_counter()
    [step(batch) for _ in range(repeats)][-1].cpu()
    return (time.perf_counter() - started) / repeats


def _timed(make: Callable[[], Step], batch: Tensor, exact: Tensor) -> tuple[Step, float] | None:
    try:
        step = make()
        if agree(step(batch)[: len(exact)], exact):
            return step, seconds_for(step, batch)
    except Exception as error:  # no compiler, too little memory, or a step that cannot be captured
        log.debug("A faster forward pass is not available: %s", error)
    return None


@torch.inference_mode()
def speed_up(forward: TorchForward, key: str, batch_size: int, tiles_ahead: float) -> None:
    """Call it before any other thread uses the device, as a capture requires."""
    probe, exact = forward.probe, forward.exact_probe
    batch = probe[torch.arange(batch_size) % len(probe)].contiguous(
        memory_format=torch.channels_last
    )
    if not (best := _timed(lambda: forward.module, batch, exact)):
        return
    job_s, inner = best[1] * tiles_ahead / batch_size, best[0]
    device = torch.cuda.get_device_name() if batch.is_cuda else "cpu"
    # Kept in the compiler's own cache, so that the two are cleared together.
    folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or cache_folder())
    marker = folder / f"coverslip-{key_of(key, device, torch.__version__, batch_size)}"
    if job_s >= (_RECOMPILE_FROM_S if marker.exists() else _COMPILE_FROM_S):
        log.info("Compiling the encoder for this device.")
        compiled = cache(lambda: torch.compile(forward.module, dynamic=False))
        found = _timed(lambda: Padded(compiled(), batch), batch, exact)
        if found and found[1] < _WORTHWHILE * best[1]:
            best, inner = found, compiled()
            with suppress(CoverslipError):  # a read-only home costs only time
                write_file(marker, "")
    found = _timed(lambda: Graphed(inner, batch), batch, exact) if batch.is_cuda else None
    # At equal speed the graph still wins, by what it leaves to the other threads.
    forward.full_step = (found if found and _WORTHWHILE * found[1] < best[1] else best)[0]
