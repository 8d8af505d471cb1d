"""Files appear whole or not at all."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil

from coverslip.errors import CoverslipError
from coverslip.store.keys import key_of

_PROCESSES = Path("/proc/self/ns/pid")  # containers may share a host's name but not its processes
_HOST = key_of(socket.gethostname(), _PROCESSES.exists() and _PROCESSES.stat().st_ino)[:8]
_ABANDONED_AFTER_S = 24 * 3600


def temporary_name() -> str:
    """By which `sweep` knows whose file it is."""
    return f".coverslip.{_HOST}.{os.getpid()}.{uuid4().hex[:8]}.part"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the block succeeds."""
    partial = path.with_name(temporary_name())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise CoverslipError(
            f"{path}: cannot be written ({error.strerror or error}). Free some space or choose "
            "another folder, then run the command again: finished work is kept."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


def sweep(folder: Path, *, deep: bool = True) -> None:
    """Remove the temporary files of jobs that were killed, and no live job's."""
    for partial in folder.glob("**/" * deep + ".coverslip.*.*.*.part*"):
        host, pid = partial.name.split(".")[2:4]
        with suppress(OSError, ValueError):
            dead = host == _HOST and not psutil.pid_exists(int(pid))
            if dead or time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                partial.unlink()
