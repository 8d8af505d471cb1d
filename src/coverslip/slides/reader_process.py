"""The process that decodes one slide at a time, and the messages that it exchanges."""

import os
import pickle
import socket
import struct
import threading
import time
from array import array
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.errors import FileError
from coverslip.slides.formats import open_reader
from coverslip.slides.slide import Slide

_FRAME = struct.Struct("qq")
_MOST_PARTS = 512  # of one system call
_FACTS = (
    "format",
    "levels",
    "claimed_mpp",
    "scale_may_be_for_print",
    "magnification",
    "background",
    "icc_profile",
)


def send(line: socket.socket, message: Any) -> None:
    """Pixels go beside the message, uncopied."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, 5, buffer_callback=buffers.append)
    parts = [buffer.raw() for buffer in buffers]
    sizes = array("q", map(len, parts)).tobytes()
    parts.insert(0, memoryview(_FRAME.pack(len(sizes), len(body)) + sizes + body))
    sent = line.sendmsg(parts[:_MOST_PARTS])
    for part in parts:
        if sent < len(part):
            line.sendall(part[sent:])
        sent = max(sent - len(part), 0)


def _take(line: socket.socket, size: int) -> memoryview:
    rest = whole = np.empty(size, np.uint8).data
    while rest:
        if not (taken := line.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise ConnectionError
        rest = rest[taken:]
    return whole


def receive(line: socket.socket) -> Any:
    start, length = _FRAME.unpack(_take(line, _FRAME.size))
    head = _take(line, start + length)
    ends = [0, *accumulate(head[:start].cast("q"))]
    pixels = _take(line, ends[-1])
    return pickle.loads(head[start:], buffers=[pixels[a:b] for a, b in pairwise(ends)])


class _Server:
    path: Path
    slide: Slide

    def answer(self, name: str, *arguments: Any) -> Any:
        if name != "open":
            return getattr(self.slide, name)(*arguments)
        (self.path,) = arguments
        self.slide = open_reader(self.path)
        facts = {fact: getattr(self.slide, fact) for fact in _FACTS}
        return facts | {"_bounds": self.slide.bounds}

    def serve(self, line: socket.socket) -> None:
        with line, suppress(ConnectionError):
            while True:
                request = receive(line)
                idle_from = time.perf_counter() - time.thread_time()
                try:
                    reply = self.answer(*request)
                except Exception as error:
                    reply = FileError.about(self.path, error)
                send(line, (reply, time.perf_counter() - time.thread_time() - idle_from))


def main() -> None:
    """Standard input brings a socket for each calling thread, and ends with the caller."""
    door, server = socket.socket(fileno=0), _Server()
    while descriptors := socket.recv_fds(door, 1, 1)[1]:
        line = socket.socket(fileno=descriptors[0])
        door.send(b".")
        threading.Thread(target=server.serve, args=(line,), daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    main()
