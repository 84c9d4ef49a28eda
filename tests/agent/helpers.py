import json
import os
import pty
import select
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"


def fill(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def fenced(code, info="python"):
    return f"```{info}\n{code}```\n"


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} is not installed")


def eventually(condition, seconds=20):
    """The first true value of `condition()`, or its last one after a generous wait."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value


def pid_in(path):
    assert eventually(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text().split()[-1])


def is_running(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


def has_ended(pid):
    return eventually(lambda: not is_running(pid))


@dataclass
class Hi:
    """The real command, in the project's folder, pointed at the scripted server."""

    project: Path
    env: dict
    report_path: Path

    def start(self, *args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [BIN / "hi", "--report", self.report_path, *args]
        return subprocess.Popen(
            command, cwd=self.project, env=self.env, encoding="utf-8", **pipes | options
        )

    def __call__(self, *args, piped="", **options):
        with self.start(*args, stdin=subprocess.PIPE, **options) as process:
            out, err = process.communicate(piped, timeout=120)
        assert "Traceback (most recent call last)" not in (err or "")
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    @property
    def report(self):
        return json.loads(self.report_path.read_text())


def the_error(done, status):
    """The only line on stderr."""
    assert (done.returncode, done.stdout) == (status, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("hi: error: ")
    return line


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.shown = descriptor, process, ""

    def wait_for(self, words):
        start = len(self.shown)
        with suppress(OSError):
            while (
                words not in self.shown[start:] and select.select([self.descriptor], [], [], 30)[0]
            ):
                self.shown += os.read(self.descriptor, 4096).decode(errors="replace")
        assert words in self.shown[start:]

    def read_to_end(self):
        with suppress(OSError):
            while data := os.read(self.descriptor, 4096):
                self.shown += data.decode(errors="replace")

    def press(self, prompt, keys):
        self.wait_for(prompt)
        os.write(self.descriptor, keys.encode())

    def answer(self, prompt, text):
        self.press(prompt, f"{text}\n")


@contextmanager
def terminal(hi, *args):
    ours, theirs = pty.openpty()
    with hi.start(*args, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
            process.wait(30)
        finally:
            process.kill()
            os.close(ours)
