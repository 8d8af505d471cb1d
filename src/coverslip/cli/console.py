"""Messages and progress on stderr, and the exit status."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from coverslip.errors import CoverslipError

_LOGGED_PROGRESS_EVERY_S = 10
_GRACE_S = 5
_STOPPED = "Stopped. Run the same command again to go on from here."


class _Console(logging.Handler):
    """Redraws progress on one line of a terminal, and writes it now and then to a log file."""

    last_progress = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        terminal, progress = sys.stderr.isatty(), record.name == "coverslip.progress"
        if progress and not terminal:
            if record.created - self.last_progress < _LOGGED_PROGRESS_EVERY_S:
                return
            self.last_progress = record.created
        clear_line = "\r\x1b[K" if terminal else ""
        end = "" if progress and terminal else "\n"
        print(clear_line + record.getMessage(), end=end, file=sys.stderr, flush=True)


def _stop(*_: object) -> None:
    """Unwind, but wait only briefly for a call that is stuck: every file is whole or absent."""

    def leave() -> None:
        print(_STOPPED, file=sys.stderr, flush=True)
        os._exit(2)

    timer = threading.Timer(_GRACE_S, leave)
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt


@contextmanager
def messages() -> Iterator[None]:
    """Show the library's log, and turn a user's mistake into a message and exit status 2."""
    log, console = logging.getLogger("coverslip"), _Console()
    log.addHandler(console)
    log.setLevel(logging.INFO)
    handlers = {own: signal.signal(own, _stop) for own in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except (CoverslipError, OSError) as error:
        log.error("Error: %s", error)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        log.error(_STOPPED)
        raise typer.Exit(2) from None
    except Exception:
        log.error("This is a fault in Coverslip. Please report it with the lines below.")
        sys.excepthook(*sys.exc_info())
        raise typer.Exit(2) from None
    finally:
        log.removeHandler(console)
        for own, handler in handlers.items():
            signal.signal(own, handler)
