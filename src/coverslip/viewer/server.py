"""`coverslip view`: a web server for this computer alone."""

import json
import logging
import mimetypes
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from xstatic.pkg import leaflet

from coverslip.errors import CoverslipError
from coverslip.settings.commands import ViewSettings
from coverslip.viewer.content import Content

log = logging.getLogger("coverslip")

_OWN = Path(__file__).parent / "static"
_FILES = {"/": _OWN / "index.html"} | {
    f"/viewer.{kind}": _OWN / f"viewer.{kind}" for kind in ("js", "css")
}
_FILES |= {f"/leaflet.{kind}": Path(leaflet.BASE_DIR) / f"leaflet.{kind}" for kind in ("js", "css")}
_NUMBER, _STEP = r"/(\d{1,7})", r"/(1?\d)"
_TILE = _STEP + 2 * _NUMBER
_ROUTES: dict[str, tuple[Callable[..., Any], str]] = {
    "/index": (Content.index, "application/json"),
    "/about" + _NUMBER: (Content.about, "application/json"),
    "/tile" + _NUMBER + _TILE: (Content.tile, "image/jpeg"),
    "/square" + 4 * _NUMBER: (Content.square, "image/jpeg"),
    "/tissue" + _NUMBER + _TILE: (Content.tissue, "image/png"),
    "/outlines" + _NUMBER: (Content.outlines, "application/json"),
    "/heat" + 3 * _NUMBER + _TILE: (Content.heat, "image/png"),
    "/top" + 3 * _NUMBER: (Content.top, "application/json"),
}
# Any port, so that a tunnel may forward it. Another name is a web page's attempt to reach us.
_THIS_COMPUTER = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # another run may be served on this port next
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: "Viewer"

    def _find(self) -> tuple[bytes, str]:
        path = self.path.partition("?")[0]
        if file := _FILES.get(path):
            return file.read_bytes(), f"{mimetypes.types_map[file.suffix]}; charset=utf-8"
        for pattern, (answer, kind) in _ROUTES.items():
            if asked := re.fullmatch(pattern, path):
                body = answer(self.server.content, *map(int, asked.groups()))
                return body if isinstance(body, bytes) else json.dumps(body).encode(), kind
        raise LookupError

    def do_GET(self) -> None:
        if not _THIS_COMPUTER.fullmatch(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN)
        try:
            body, kind = self._find()
        except LookupError:
            return self.send_error(HTTPStatus.NOT_FOUND)
        except (CoverslipError, OSError) as error:
            log.warning("%s", error)
            return self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR)
        self.send_response(HTTPStatus.OK)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # a browser drops the tiles that scroll out of view
            super().handle()

    def log_message(self, *message: Any) -> None:
        pass


class Viewer(ThreadingHTTPServer):
    """Serves in the background until it is closed."""

    request_queue_size = 64

    def __init__(self, content: Content, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise CoverslipError(f"--port {port}: {error.strerror}. Choose another.") from None
        self.content, self.url = content, f"http://127.0.0.1:{self.server_port}/"
        self._thread = threading.Thread(target=self.serve_forever, args=[0.1], daemon=True)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def __exit__(self, *error: object) -> None:
        self.close()


def view(run: str | Path | None = None, **options: Any) -> Viewer:
    """Start the viewer. The keywords are those of `ViewSettings`."""
    settings = ViewSettings.parse({"run": run, **options})
    return Viewer(Content(settings.run, settings.slides), settings.port)
