"""As much of the Hugging Face hub's HTTP API as a download uses."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class FakeHub(ThreadingHTTPServer):
    """Serves `files` as the repo acme/model."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.downloads = []
        self.stall_in = None  # a file to send only half of
        self.stalled, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0].lower()
        if path == "/api/models/acme/model":
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": "acme/model", "sha": COMMIT, "siblings": siblings}
            return self.answer(200, json.dumps(info).encode())
        if not path.startswith(f"/acme/model/resolve/{COMMIT}/"):
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        name = self.path.partition(f"{COMMIT}/")[2]
        data = hub.files[name]
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if self.command == "GET":
            hub.downloads.append(name)
        return self.answer(200, data, headers, stall=name == hub.stall_in)

    do_HEAD = do_GET

    def answer(self, status, body, headers=None, stall=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if stall else body)
            if stall:
                self.server.stalled.set()
                self.server.closing.wait()

    def log_message(self, *args):
        pass
