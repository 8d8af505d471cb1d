"""The one concurrency primitive: a bounded map that keeps its order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def available_cores() -> int:
    """The cores that this job may use, which under a scheduler are fewer than the host's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[Item], Output],
    items: Iterable[Item],
    workers: int,
    ahead: int | None = None,
) -> Iterator[Output]:
    """Like `map`, in threads, with at most `ahead` results waiting for the consumer."""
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
        pool.shutdown(cancel_futures=True)
