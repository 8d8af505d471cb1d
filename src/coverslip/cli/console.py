"""Messages and progress on stderr, and the exit status."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from coverslip.errors import CoverslipError

_LOGGED_PROGRESS_EVERY_S = 10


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


@contextmanager
def messages() -> Iterator[None]:
    """Show the library's log, and turn a user's mistake into a message and exit status 2."""
    log, console = logging.getLogger("coverslip"), _Console()
    log.addHandler(console)
    log.setLevel(logging.INFO)
    try:
        yield
    except (CoverslipError, OSError) as error:
        log.error("Error: %s", error)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        log.error("Stopped. Run the same command again to go on from here.")
        raise typer.Exit(2) from None
    except Exception:
        log.error("This is a fault in Coverslip. Please report it with the lines below.")
        sys.excepthook(*sys.exc_info())
        raise typer.Exit(2) from None
    finally:
        log.removeHandler(console)
