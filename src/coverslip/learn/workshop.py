"""Where fits run: side by side or on a cluster, each kept on disk so that a search resumes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from coverslip.features.feature_set import FeatureSet
from coverslip.learn.bags import Bags
from coverslip.learn.model import Tensors, Training
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import torch_threads
from coverslip.runtime.seat import Seat
from coverslip.store.atomic import write_file

if TYPE_CHECKING:
    from coverslip.runtime.cluster import Team

Item = TypeVar("Item")
Result = TypeVar("Result")
Train = Callable[[Training, torch.device], Tensors]

_MOST_AT_ONCE = 8  # beyond that, threads wait for Python's lock


class Stopped(Exception):
    pass


class Workshop:
    def __init__(self, seat: Seat, folder: Path | None = None, crew: Crew | None = None) -> None:
        self.seat, self.device, self._folder = seat, seat.devices[0], folder
        self.workers = min(seat.workers, _MOST_AT_ONCE)
        self._seats, self._stop = threading.Semaphore(self.workers), threading.Event()
        self._crew = crew if crew and crew.is_remote else None
        self._team: Team | None = None
        self.resumed = 0

    def share(self, features: FeatureSet | None) -> None:
        """The fits that follow run on the cluster, on these features. None keeps them here."""
        self._team = None
        if self._crew and features:
            self._team = self._crew.cluster.team(
                partial(_bench, features), lambda size: min(size.cores, _MOST_AT_ONCE)
            )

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

        with ThreadPoolExecutor(self._team.size if self._team else self.workers) as pool:
            try:
                return list(pool.map(attempt, items))
            except BaseException as error:
                self._stop.set()
                raise next((e for e in errors if not isinstance(e, Stopped)), error) from None

    def check(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def fit(self, key: str | None, train: Train, training: Training) -> Tensors:
        """The stored result for `key`, or else that of `train`, once a core is free."""
        path = self._folder / f"{key}.safetensors" if self._folder and key else None
        with suppress(OSError, safetensors.SafetensorError):
            if path:
                found = safetensors.numpy.load_file(path)
                self.resumed += 1
                return found
        if self._team:
            bare = vars(training) | {"bags": training.bags.files}
            del bare["workshop"]
            result = self._team.call(_fit_at_bench, (train, bare), self.check)
        else:
            with self._seats, self.seat.device() as device:
                result = train(training, device)
        if path:
            write_file(path, safetensors.numpy.save(result))
        return result


def _bench(features: FeatureSet, seat: Seat) -> tuple[FeatureSet, Workshop]:
    features.release(seat.memory_share)
    return features, Workshop(seat)


def _fit_at_bench(bench: tuple[FeatureSet, Workshop], task: tuple[Train, dict]) -> Tensors:
    (features, workshop), (train, bare) = bench, task
    bare.update(bags=Bags(features, bare["bags"]), workshop=workshop)
    return workshop.fit(None, train, Training(**bare))


@contextmanager
def open_workshop(
    seat: Seat, folder: Path | None = None, crew: Crew | None = None
) -> Iterator[Workshop]:
    """Each fit has one thread, so its result does not depend on the number of cores."""
    import scipy.linalg  # noqa: F401 - the limit reaches only the libraries that are loaded

    with torch_threads(1), threadpool_limits(1, "blas"):
        yield Workshop(seat, folder, crew)
