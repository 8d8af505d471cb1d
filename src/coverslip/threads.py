"""The one concurrency primitive: a bounded map that keeps its order."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def available_cores() -> int:
    """The cores that this job may use: under a scheduler or in a container, not the host's."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):  # no container, or no limit
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    with suppress(KeyError, ValueError):  # SLURM need not confine a job to what it was given
        cores = min(cores, int(os.environ["SLURM_CPUS_PER_TASK"]))
    return cores


def disk_threads() -> int:
    """For writing many small files, each of which waits for the disk."""
    return min(2 * available_cores(), 16)


def ordered_map(
    function: Callable[[Item], Output],
    items: Iterable[Item],
    workers: int,
    ahead: int | None = None,
    ended: threading.Event | None = None,
) -> Iterator[Output]:
    """Like `map`, in threads, with at most `ahead` results waiting for the consumer.

    `ended` is set before the threads are waited for, so that long calls can give up.
    """
    ahead = ahead or 2 * workers
    pending: deque[Future[Output]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if ended:
            ended.set()
        pool.shutdown(cancel_futures=True)
