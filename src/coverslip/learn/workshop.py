"""Where fits run: side by side, and each kept on disk so that an interrupted search resumes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from coverslip.runtime.device import own_stream, torch_threads
from coverslip.store.atomic import write_file

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_AT_ONCE = 8  # beyond that, threads wait for Python's lock


class Stopped(Exception):
    pass


class Workshop:
    def __init__(self, device: torch.device, workers: int, folder: Path | None) -> None:
        self.device, self.workers, self._folder = device, min(workers, _MOST_AT_ONCE), folder
        self._seats, self._stop = threading.Semaphore(self.workers), threading.Event()
        self.resumed = 0

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Calls may nest. A failure or Ctrl-C stops every fit at its next step."""
        errors: list[BaseException] = []

        def attempt(item: Item) -> Result:
            try:
                self.check()
                return work(item)
            except BaseException as error:
                errors.append(error)
                self._stop.set()
                raise

        with ThreadPoolExecutor(self.workers) as pool:
            try:
                return list(pool.map(attempt, items))
            except BaseException as error:
                self._stop.set()
                raise next((e for e in errors if not isinstance(e, Stopped)), error) from None

    def check(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def fit(
        self, key: str | None, train: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """The stored result for `key`, or else that of `train`, once a core is free."""
        path = self._folder / f"{key}.safetensors" if self._folder and key else None
        with suppress(OSError, safetensors.SafetensorError):
            if path:
                found = safetensors.numpy.load_file(path)
                self.resumed += 1
                return found
        with self._seats, own_stream(self.device):
            result = train()
        if path:
            write_file(path, safetensors.numpy.save(result))
        return result


@contextmanager
def open_workshop(
    device: torch.device, workers: int, folder: Path | None = None
) -> Iterator[Workshop]:
    """Each fit has one thread, so its result does not depend on the number of cores."""
    import scipy.linalg  # noqa: F401 - the limit reaches only the libraries that are loaded

    with torch_threads(1), threadpool_limits(1, "blas"):
        yield Workshop(device, workers, folder)
