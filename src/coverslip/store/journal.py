"""A command's log file, and its summary for programs."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from coverslip.errors import CoverslipError
from coverslip.ledger import Ledger
from coverslip.store.atomic import write_file
from coverslip.store.versions import FORMAT_VERSION

log = logging.getLogger("coverslip")

_PROGRESS_EVERY_S = 60


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


class _Journal:
    def __init__(self) -> None:
        self._started = self._progressed = time.time()
        self._lines: list[str] = []
        self._opened: tuple[Path, str, Ledger] | None = None

    def open(self, stem: Path, command: str, ledger: Ledger) -> None:
        if not self._opened:
            self._lines.insert(0, f"{_stamp(self._started)} Started `{command}`.\n")
        self._opened = stem, command, ledger

    def note(self, text: str) -> None:
        self._lines.append(f"{_stamp(time.time())} {text}\n")
        if self._opened:
            lines, self._lines = self._lines, []
            path = self._opened[0].with_suffix(".log")
            with (
                suppress(OSError),
                path.open("a", encoding="utf-8", errors="backslashreplace") as file,
            ):
                file.writelines(lines)

    def take(self, record: logging.LogRecord) -> None:
        if record.name.endswith("progress"):
            if record.created - self._progressed < _PROGRESS_EVERY_S:
                return
            self._progressed = record.created
        self.note(record.getMessage())

    def close(self, error: BaseException | None) -> None:
        if not self._opened:
            return
        (stem, command, ledger), seconds = self._opened, defaultdict[str, float](float)
        for (name, start), (_, end) in pairwise([*ledger.stages, ("", time.perf_counter())]):
            seconds[name] += end - start
        status = "failed" if isinstance(error, Exception) else "stopped" if error else "done"
        summary = {
            "format_version": FORMAT_VERSION,
            "command": command,
            "status": status,
            "error": str(error) if status == "failed" else None,
            "started": _stamp(self._started),
            "seconds": round(time.time() - self._started, 2),
            "seconds_by_stage": {name: round(own, 2) for name, own in seconds.items()},
            "throughput": ledger.throughput,
            "excluded": len(ledger.exclusions),
            "failures": [own._asdict() for own in sorted(ledger.failures)],
        }
        self.note(
            f"{status.title()} after {summary['seconds']} s. {summary['error'] or ''}".strip()
        )
        with suppress(CoverslipError):
            write_file(stem.with_name(f"{stem.name}-summary.json"), json.dumps(summary, indent=1))


_CURRENT: ContextVar[_Journal | None] = ContextVar("journal", default=None)


def open_journal(stem: Path, command: str, ledger: Ledger) -> None:
    """Once the command knows that the folder is its own. Earlier lines are not lost."""
    if journal := _CURRENT.get():
        journal.open(stem, command, ledger)


@contextmanager
def journalled() -> Iterator[None]:
    """Decorates a command. The caller's handlers get no more records than they would have."""
    journal, error = _Journal(), None
    token, level, shown = _CURRENT.set(journal), log.level, log.getEffectiveLevel()

    def tee(record: logging.LogRecord) -> bool:
        journal.take(record)
        return record.levelno >= shown

    loggers = log, log.getChild("progress")
    log.setLevel(min(shown, logging.INFO))
    for logger in loggers:
        logger.addFilter(tee)
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        for logger in loggers:
            logger.removeFilter(tee)
        log.setLevel(level)
        _CURRENT.reset(token)
        journal.close(error)
