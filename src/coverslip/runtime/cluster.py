"""Ray actors that keep their models loaded. Ray places them; a lost one's task goes to another."""

import copy
import logging
import math
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

# Ray reads these as it loads.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")

import ray
import torch
from ray._private import ray_constants
from ray._private.node import Node
from ray.exceptions import RayError, RayTaskError
from threadpoolctl import threadpool_limits

from coverslip.errors import CoverslipError, count
from coverslip.runtime.device import choose_devices
from coverslip.runtime.seat import Seat
from coverslip.threads import available_cores, ordered_map

log = logging.getLogger("coverslip")

_ATTEMPTS = 3
_MOST_CORES = 8  # of a worker with no GPU: beyond that, threads wait for Python's lock
_POLL_S, _PATIENCE_S = 0.2, 60


class Lost(CoverslipError):
    """A task has ended every worker that took it."""


class Size(NamedTuple):
    cores: int
    gpus: int
    share: float
    """Of its node."""


def sizes_for(nodes: list[dict[str, float]], device: str, cores: int | None) -> list[Size]:
    """A worker for each GPU, or if there are none, for every few cores."""
    on_gpus = device.casefold() != "cpu" and any(node.get("GPU") for node in nodes)
    sizes = []
    for node in nodes:
        total, gpus = int(node.get("CPU", 0)), int(node.get("GPU", 0))
        if on_gpus:
            workers = gpus
        else:
            workers = max(total // cores, 1) if cores else math.ceil(total / _MOST_CORES)
        if workers := min(workers, total):
            sizes += [Size(min(cores or total, total // workers), on_gpus, 1 / workers)] * workers
    return sizes


class _Actor:
    def __init__(self, size: Size) -> None:
        import scipy.linalg  # noqa: F401 - the limit reaches only the libraries that are loaded

        torch.set_num_threads(1)
        threadpool_limits(1, "blas")
        self._seat = Seat(choose_devices("cuda" if size.gpus else "cpu"), size.cores, size.share)
        self._loading = threading.Lock()
        self._setup: Any = None
        self._state: Any = None

    def fault(self, wanted: str, folder: Path) -> str:
        if version("coverslip") != wanted:
            return f"has Coverslip {version('coverslip')}, not {wanted}. Install the same one."
        return "" if folder.is_dir() else f"cannot see {folder}. Put it on storage that all share."

    def do(self, setup: list[Any], work: Callable[[Any, Any], Any], item: Any) -> Any:
        with self._loading:
            if setup != self._setup:
                self._setup = self._state = None  # the last models make room first
                self._state = ray.get(setup[0])(self._seat)
                self._setup = setup
        return work(self._state, item)


@dataclass(eq=False)
class _Worker:
    size: Size
    actor: Any
    tasks: int = 0


class Cluster:
    def __init__(self, sizes: list[Size], folder: Path) -> None:
        self.sizes, self.has_gpus = sizes, any(size.gpus for size in sizes)
        self._greeting, self._changed = (version("coverslip"), folder), threading.Condition()
        self._hired: list[_Worker] = []
        self._ready: list[_Worker] = []
        self._fault, self._complain_at = "", time.monotonic() + _PATIENCE_S
        for size in sizes:
            self._hire(size, _ATTEMPTS)

    def _hire(self, size: Size, attempts: int) -> None:
        """It gets tasks only once it runs, so none waits for a node that is gone."""
        options = {
            "num_cpus": size.cores,
            "num_gpus": int(size.gpus),
            "max_concurrency": size.cores + 3,
        }
        worker = _Worker(size, ray.remote(_Actor).options(**options).remote(size))
        self._hired.append(worker)

        def greeted(reply: Any) -> None:
            error = reply.exception()
            with self._changed:
                if error and attempts > 1 and not self._fault:
                    self._hire(size, attempts - 1)
                elif fault := f"cannot start ({error})." if error else reply.result():
                    self._fault = self._fault or f"--cluster: a worker {fault}"
                else:
                    self._ready.append(worker)
                self._changed.notify_all()

        worker.actor.fault.remote(*self._greeting).future().add_done_callback(greeted)

    def borrow(self, slots: Callable[[Size], int], check: Callable[[], None]) -> _Worker:
        with self._changed:
            while not self._fault:
                check()
                if free := [own for own in self._ready if own.tasks < slots(own.size)]:
                    worker = min(free, key=lambda own: own.tasks)
                    worker.tasks += 1
                    return worker
                self._changed.wait(_POLL_S)
                if not self._ready and time.monotonic() > self._complain_at:
                    self._complain_at = time.monotonic() + 10 * _PATIENCE_S
                    log.warning(
                        "No worker has room yet. If others use the cluster, lower --workers."
                    )
        raise CoverslipError(self._fault)

    def give_back(self, worker: _Worker, *, lost: bool) -> None:
        with self._changed:
            worker.tasks -= 1
            if lost and worker in self._ready and not self._fault:
                log.warning(
                    "A worker was lost. Its work goes to the others, or waits for a new one."
                )
                self._ready.remove(worker)
                ray.kill(worker.actor)
                self._hire(worker.size, _ATTEMPTS)
            self._changed.notify_all()

    def team(
        self, setup: Callable[[Seat], Any], slots: Callable[[Size], int] = lambda size: size.cores
    ) -> "Team":
        """`slots` gives the tasks that a worker takes at once."""
        return Team(self, ray.put(setup), slots)

    def close(self) -> None:
        with self._changed:
            self._fault = "The cluster was left."
            for worker in self._hired:
                ray.kill(worker.actor)


def _result(reference: Any, check: Callable[[], None]) -> Any:
    while not ray.wait([reference], timeout=_POLL_S)[0]:
        check()
    try:
        return copy.deepcopy(ray.get(reference))  # out of Ray's memory, which may go before we do
    except RayTaskError as error:
        raise error.cause from error


@dataclass(frozen=True)
class Team:
    """The workers, with one setup."""

    cluster: Cluster
    setup: Any
    slots: Callable[[Size], int]

    @property
    def size(self) -> int:
        return sum(map(self.slots, self.cluster.sizes))

    def call(self, work: Callable[[Any, Any], Any], item: Any, check: Callable[[], None]) -> Any:
        """`check` is called while waiting, and may raise to give up."""
        attempts = 0
        while attempts < _ATTEMPTS:
            worker, lost = self.cluster.borrow(self.slots, check), False
            try:
                _result(worker.actor.__ray_ready__.remote(), check)
                attempts += 1  # one that was dead already is not this task's doing
                return _result(worker.actor.do.remote([self.setup], work, item), check)
            except RayError:
                lost = True
            finally:
                self.cluster.give_back(worker, lost=lost)
        raise Lost(f"{_ATTEMPTS} workers died on it. Raise --workers to give each more memory.")

    def map(
        self,
        work: Callable[[Any, Any], Any],
        items: Iterable[Any],
        if_lost: Callable[[Any, Lost], Any] | None = None,
    ) -> Iterator[Any]:
        """In order, though a slow item holds up no other."""
        ended, items = threading.Event(), list(items)

        def check() -> None:
            if ended.is_set():
                raise InterruptedError

        def one(item: Any) -> Any:
            try:
                return self.call(work, item, check)
            except Lost as error:
                if not if_lost:
                    raise
                return if_lost(item, error)

        return ordered_map(one, items, self.size, len(items), ended)


@contextmanager
def on_loopback() -> Iterator[None]:
    """Nodes that start here listen on loopback, and reach no other host.

    Ray's API server is left out: it asks cloud metadata addresses even with usage reports off.
    """
    # By default its workers yield to every other program on the machine.
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_worker_niceness": "0"}
    with (
        patch.dict(os.environ, variables),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(Node, "start_api_server"),
    ):
        yield


def _connect(address: str) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        options |= {"num_cpus": available_cores(), "include_dashboard": False}
        options |= {"_node_ip_address": "127.0.0.1", "object_store_memory": 2**30}
    on_stop = signal.getsignal(signal.SIGTERM)
    try:
        if place := re.fullmatch(r"([\w.-]+):(\d+)", address):  # Ray would go on trying for minutes
            socket.create_connection((place[1], int(place[2])), _PATIENCE_S).close()
        with on_loopback() if address == "local" else nullcontext():
            ray.init(address, **options)
    except (OSError, OverflowError, RuntimeError, ValueError, RayError) as error:
        raise CoverslipError(
            f"--cluster {address}: cannot be joined ({error}). Give the HOST:PORT of its head."
        ) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_stop)  # Ray has put its own in


@contextmanager
def joined(address: str, device: str, cores: int | None, folder: Path) -> Iterator[Cluster]:
    """A connection that the caller has made is used, and left open."""
    ours = not ray.is_initialized()
    try:
        if ours:
            _connect(address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not (sizes := sizes_for(nodes, device, cores)):
            raise CoverslipError(
                f"--cluster {address}: no node offers a CPU. Start its workers first."
            )
        log.info(
            "On Ray: %s on %s, with %s and %s.",
            count(len(sizes), "worker"),
            count(len(nodes), "node"),
            count(sum(size.cores for size in sizes), "core"),
            count(sum(size.gpus for size in sizes), "GPU"),
        )
        cluster = Cluster(sizes, folder)
        try:
            yield cluster
        finally:
            with suppress(RayError):
                cluster.close()
    finally:
        if ours:
            ray.shutdown()
