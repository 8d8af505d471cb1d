"""Where a command's heavy work runs: in this process's threads, or on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

import torch

from coverslip.errors import CoverslipError
from coverslip.runtime.device import choose_devices, has_room, torch_threads
from coverslip.runtime.seat import Seat
from coverslip.runtime.tuning import batch_size
from coverslip.threads import ordered_map

if TYPE_CHECKING:
    from coverslip.runtime.cluster import Cluster

State = TypeVar("State")
Item = TypeVar("Item")
Output = TypeVar("Output")


class Asked(Protocol):
    device: str
    workers: int | None
    cluster: str | None
    out: Path


class Crew:
    """A cluster is joined only once there is work for it, and left when the block ends."""

    def __init__(self, asked: Asked) -> None:
        self.is_remote, self._asked, self._exit = bool(asked.cluster), asked, ExitStack()
        if self.is_remote and asked.device.casefold() not in ("auto", "cpu"):
            raise CoverslipError(
                "With --cluster, Ray deals out the GPUs. Give --device auto or cpu."
            )
        devices = choose_devices(asked.device)
        if len(devices) > 1 and asked.device.casefold() == "auto" and not self.is_remote:
            devices = tuple(filter(has_room, devices)) or devices[:1]
        self.seat = Seat(devices, asked.workers)
        if self.is_remote and not find_spec("ray"):
            raise CoverslipError("--cluster needs Ray. Run `pip install ray`.")

    @cached_property
    def cluster(self) -> "Cluster":
        from coverslip.runtime.cluster import joined

        asked = self._asked
        return self._exit.enter_context(
            joined(str(asked.cluster), asked.device, asked.workers, asked.out)
        )

    @property
    def batch_size(self) -> int:
        if self.is_remote:
            return 128 if self.cluster.has_gpus else batch_size(torch.device("cpu"))
        return batch_size(self.seat.devices[0])

    def map(
        self,
        setup: Callable[[Seat], State],
        work: Callable[[State, Item], Output],
        items: Iterable[Item],
    ) -> Iterator[Output]:
        """In order. `setup` runs once in each process, and `work` in as many threads as it has."""
        if self.is_remote:
            yield from self.cluster.team(setup).map(work, items)
            return
        state, workers = setup(self.seat), self.seat.workers
        with torch_threads(1):  # each thread is its own stream
            yield from ordered_map(partial(work, state), items, workers, 4 * workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()
