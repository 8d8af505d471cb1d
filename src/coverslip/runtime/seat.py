"""The devices and threads of one process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from coverslip.runtime.device import own_stream
from coverslip.threads import available_cores


class Seat:
    def __init__(
        self, devices: Sequence[torch.device], workers: int | None = None, memory_share: float = 1
    ) -> None:
        self.devices, self.memory_share = tuple(devices), memory_share
        self.workers = workers or max(available_cores(), len(devices))
        self._users, self._lock = dict.fromkeys(devices, 0), threading.Lock()

    def __str__(self) -> str:
        return ", ".join(map(str, self.devices))

    @contextmanager
    def device(self) -> Iterator[torch.device]:
        """The least busy one, on the calling thread's own stream."""
        with self._lock:
            device = min(self._users, key=self._users.__getitem__)
            self._users[device] += 1
        try:
            with own_stream(device):
                yield device
        finally:
            with self._lock:
                self._users[device] -= 1
