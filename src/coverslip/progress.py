"""Progress as log records, which the command line draws on one line, and where time goes."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from coverslip.errors import count

log = logging.getLogger("coverslip.progress")

_REMEDIES = {
    "disk": "The bottleneck is the disk: copy the files here. For slides, file:///PATH does that.",
    "decode": "The bottleneck is decoding: more cores would help.",
    "encoder": "The bottleneck is the encoder.",
}


class Progress:
    """Counts tiles while the total is still an estimate from the files seen so far."""

    def __init__(self, files: int) -> None:
        self.files = files
        self.files_seen = self.tiles_seen = self.tiles_done = 0
        self._started = self._logged = time.perf_counter()
        self.spent = Stopwatch()

    def expect(self, tiles: int, files: int = 1) -> None:
        self.files_seen += files
        self.tiles_seen += tiles

    @property
    def rate(self) -> float:
        return self.tiles_done / max(time.perf_counter() - self._started, 1e-9)

    def advance(self, tiles: int) -> None:
        self.tiles_done += tiles
        if time.perf_counter() - self._logged < 0.5 or not self.tiles_done:
            return
        self._logged = time.perf_counter()
        total = self.tiles_seen * self.files / self.files_seen
        left = timedelta(seconds=round((total - self.tiles_done) / self.rate))
        about = "" if self.files_seen == self.files else "about "
        log.info(
            f"{self.tiles_done:,} of {about}{total:,.0f} tiles, "
            f"{self.rate:,.0f} tiles/s, {left} left"
        )

    def shares(self) -> dict[str, float]:
        """Of the workers' time."""
        seconds = self.spent.seconds
        parts = {"disk": seconds["disk"], "decode": max(seconds["reading"] - seconds["disk"], 0)}
        parts["encoder"] = seconds["network"]
        return {name: round(own / (sum(parts.values()) or 1), 3) for name, own in parts.items()}

    def summary(self, verb: str) -> str:
        shares = self.shares()
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        return (
            f"{verb} {count(self.tiles_done, 'tile')} at {self.rate:,.1f} tiles/s. "
            f"The workers' time: {listed}. {_REMEDIES[max(shares, key=shares.__getitem__)]}"
        )


class Stopwatch:
    """Adds up the time of several threads."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for name, own in seconds.items():
                self.seconds[name] += own

    @contextmanager
    def on(self, name: str, *, idle_only: bool = False) -> Iterator[None]:
        """`idle_only` counts just the time in which the thread did not compute, but waited."""

        def now() -> float:
            return time.perf_counter() - (time.thread_time() if idle_only else 0)

        started = now()
        try:
            yield
        finally:
            self.add({name: now() - started})
