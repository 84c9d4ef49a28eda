"""hi's own time for a step, early and late in a long turn, and the size of its first request.

The model is a mock on loopback that answers at once. A step's time runs from the end of one reply
to the last byte of the next request: reading the reply, running a `read`, saving the session,
keeping the context and sending the whole conversation.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

STEPS = 1010
MARKS = (10, 1000)
MOST_SECONDS = 0.02
MOST_BYTES = 8000
ROUNDS = 3
# Lines of each file that is read, and the model's window. The second never needs compacting.
CASES = {"60-line reads, 200k window": (60, 200_000), "5-line reads, 1M window": (5, 1_000_000)}


class Mock(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Recorder"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        arrived, server = time.perf_counter(), self.server
        server.own_time += arrived - server.answered
        delta: dict[str, object] = {"content": "So far, files were read. " * 40}
        if b'"tools":[' in body[-10_000:]:
            server.steps.append((server.own_time, len(body)))
            server.own_time = 0
            if (step := len(server.steps)) < STEPS:
                function = {"name": "read", "arguments": json.dumps({"path": f"{step}.py"})}
                calls = [{"index": 0, "id": f"call_{step}", "function": function}]
                delta = {"content": "Now the next file.", "tool_calls": calls}
        choice = {"delta": delta, "finish_reason": "stop"}
        event = {"choices": [choice], "usage": {"prompt_tokens": len(body) // 4}}
        self._send(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode())

    def do_GET(self) -> None:
        self._send(b"{}")

    def _send(self, data: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.server.answered = time.perf_counter()
        self.wfile.write(data)

    def log_message(self, *_: object) -> None:
        pass


class Recorder(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Mock)
        self.steps: list[tuple[float, int]] = []
        self.own_time = 0.0
        self.answered = time.perf_counter()


def run(lines: int, window: int) -> list[tuple[float, int]]:
    """Each step's seconds and request size."""
    with tempfile.TemporaryDirectory() as scratch, Recorder() as server:
        project = Path(scratch, "project")
        project.mkdir()
        for step in range(STEPS):
            text = "".join(f"value_{step}_{n} = compute({n}, 'some text')\n" for n in range(lines))
            (project / f"{step}.py").write_text(text)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        flags = f"-m m --base-url {url} --context-window {window} --max-steps {STEPS} --verify true"
        subprocess.run(
            [Path(sys.executable).with_name("hi"), *flags.split(), "fix the failing tests"],
            cwd=project,
            env={"HOME": scratch, "PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        server.shutdown()
        return server.steps


def main() -> int:
    runs = {name: [] for name in CASES}
    for _ in range(ROUNDS):
        for name, case in CASES.items():
            runs[name].append(run(*case))
    is_met = True
    for name, rounds in runs.items():
        for mark in MARKS:
            around = [step for steps in rounds for step in steps[mark - 5 : mark + 5]]
            seconds, size = (statistics.median(column) for column in zip(*around, strict=True))
            is_met &= seconds < MOST_SECONDS
            print(f"{name}, step {mark}: {seconds * 1000:.1f} ms, request of {size / 1000:.0f} kB")
        mean = statistics.mean(seconds for steps in rounds for seconds, _ in steps[1:])
        print(f"{name}, mean of all steps: {mean * 1000:.1f} ms")
    first = rounds[0][0][1]
    print(f"first request: {first:,} bytes")
    print(f"targets: under {MOST_SECONDS * 1000:.0f} ms a step, and at most {MOST_BYTES:,} bytes")
    return 0 if is_met and first <= MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
