"""A slide that is read in another process, so that a crash or a hang costs only that slide."""

import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.errors import FileError
from coverslip.slides import reader_process
from coverslip.slides.formats import open_reader
from coverslip.slides.slide import Box, ChunkKey, DamagedChunk, Slide
from coverslip.store.atomic import sweep, temporary_name
from coverslip.urls import Url

_TIMEOUT_S = 300
_MOST_IDLE = 16


def _timeout_s() -> int:
    return max(round(float(os.environ.get("COVERSLIP_READ_TIMEOUT", _TIMEOUT_S))), 1)


class _Reader:
    def __init__(self) -> None:
        self._door, theirs = socket.socketpair()
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", reader_process.__name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | environment,
                process_group=0,  # Ctrl-C is for the caller, whose end is also this one's
            )
        self._lines: list[socket.socket] = []
        self._free_lines: list[socket.socket] = []
        self._knocking, self.stopped = threading.Lock(), False

    def _line(self) -> socket.socket:
        with suppress(IndexError):
            return self._free_lines.pop()
        line, theirs = socket.socketpair()
        self._lines.append(line)
        with theirs, self._knocking:
            for own in (line, self._door):
                own.setsockopt(
                    socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _timeout_s(), 0)
                )
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
            socket.send_fds(self._door, [b"."], [theirs.fileno()])
            self._door.recv(1)  # macOS drops a socket that is closed on its way
        return line

    def ask(self, *request: Any) -> tuple[Any, float]:
        """Raises `ConnectionError` after a crash, and `BlockingIOError` after a hang."""
        line = self._line()
        reader_process.send(line, request)
        reply = reader_process.receive(line)
        self._free_lines.append(line)
        return reply

    def retire(self) -> None:
        """One that is still in a call could answer it from the next slide, so it is not reused."""
        if len(self._free_lines) < len(self._lines) or len(_IDLE) >= _MOST_IDLE:
            self.stop()
        else:
            self.ask("close")
            for line in self._lines[2:]:
                line.close()
            self._lines, self._free_lines = self._lines[:2], self._lines[:2]
            _IDLE.append(self)

    def stop(self) -> None:
        self.stopped = True
        self._process.kill()
        threading.Thread(target=self._process.wait, daemon=True).start()  # a dead mount may hold it


_IDLE: list[_Reader] = []


def _idle_reader() -> _Reader:
    try:
        return _IDLE.pop()
    except IndexError:
        return _Reader()


def _release(held: list[_Reader], copy: Path | None) -> None:
    with suppress(OSError):
        if held and not held[-1].stopped:
            held[-1].retire()
    if copy:
        copy.unlink(missing_ok=True)


class IsolatedSlide(Slide):
    """A remote one is fetched whole into the temporary folder, and removed when it is closed."""

    _bounds: Box

    def __init__(self, path: Path) -> None:
        self.path, self._fault, self._lock = path, "", threading.Lock()
        self._readers: list[_Reader] = []
        self._file = path.absolute()
        if remote := isinstance(path, Url):
            sweep(folder := Path(tempfile.gettempdir()), deep=False)
            self._file = folder / (temporary_name() + path.suffix)
        self._release = weakref.finalize(
            self, _release, self._readers, self._file if remote else None
        )
        try:
            if isinstance(path, Url):
                started = time.perf_counter()
                self._file.touch(0o600, exist_ok=False)
                path.fetch(self._file)
                self.waited_s = time.perf_counter() - started
            self._readers.append(_idle_reader())
            vars(self).update(self._ask("open", self._file))
        except BaseException:
            self.close()
            raise

    def _ask(self, *request: Any) -> Any:
        while not self._fault:
            reader = self._readers[-1]
            try:
                reply, waited_s = reader.ask(*request)
            except BlockingIOError:
                self._fault = f"gave no answer in {_timeout_s()} s (COVERSLIP_READ_TIMEOUT)"
                reader.stop()
            except ConnectionError:
                self._replace(reader)
            else:
                self.waited_s += waited_s
                if isinstance(reply, FileError):
                    raise FileError(str(reply).replace(str(self._file), str(self.path)))
                return reply
        raise FileError(f"{self.path}: its reader {self._fault}. Copy or export it again.")

    def _replace(self, crashed: _Reader) -> None:
        """Once, as something other than this slide may have ended it."""
        with self._lock:
            crashed.stop()
            if crashed is not self._readers[-1] or self._fault:
                return
            if len(self._readers) > 1:
                self._fault = "crashed on it, twice"
                return
            fresh = _Reader()
            try:
                fresh.ask("open", self._file)
            except OSError:
                fresh.stop()
            self._readers.append(fresh)

    @property
    def bounds(self) -> Box:
        return self._bounds

    def read_chunk(self, level: int, row: int, column: int, reduction: int) -> np.ndarray | None:
        (pixels,) = self.read_chunks([(level, row, column, reduction)])
        if isinstance(pixels, DamagedChunk):
            raise pixels
        return pixels

    def read_chunks(self, keys: Sequence[ChunkKey]) -> list[np.ndarray | DamagedChunk | None]:
        return self._ask("read_chunks", keys)

    def fingerprint(self) -> str:
        return self._ask("fingerprint")

    def close(self) -> None:
        self._fault = "was closed"  # it may serve another slide from here on
        self._release()


def isolated(path: Path) -> Slide:
    """Windows cannot pass sockets to a process, and reads in this one."""
    return IsolatedSlide(path) if hasattr(socket, "send_fds") else open_reader(path)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_IDLE.clear)
