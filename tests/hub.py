"""A stand-in for the model hub, on loopback, which the real client downloads from."""

import hashlib
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants


@contextmanager
def local_hub(folder, monkeypatch):
    """Serves folder/REPOSITORY/FILE. A repository that holds a file named `gated` refuses."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path[1:].partition("/resolve/")
            revision, _, file = rest.partition("/")
            self.file = folder / repository / file
            gated, found = (folder / repository / "gated").exists(), self.file.is_file()
            self.send_response(401 if gated else 200 if found else 404)
            if gated or not found:
                absent = "EntryNotFound" if (folder / repository).exists() else "RepoNotFound"
                self.send_header("X-Error-Code", "GatedRepo" if gated else absent)
            self.send_header("X-Repo-Commit", revision if len(revision) == 40 else "1" * 40)
            self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
            self.send_header("Content-Length", self.file.stat().st_size if found else 0)
            self.end_headers()
            return found and not gated

        def do_GET(self):
            if self.do_HEAD():
                with self.file.open("rb") as file:
                    shutil.copyfileobj(file, self.wfile, 2**22)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
        yield folder
        server.shutdown()
    shutil.rmtree(folder, ignore_errors=True)  # checkpoints are large
