import subprocess
import threading

import pytest

from tests.agent.helpers import BROKEN, TEST, fill
from tests.agent.server import Response, chunk, ending, stream
from tests.chat.tmux import open_tmux


@pytest.fixture
def repository(project):
    fill(project, {"calc.py": BROKEN, "test_calc.py": TEST, ".gitignore": "__pycache__\n"})
    setup = "git init -q; git config user.name A; git config user.email a@example.com"
    subprocess.run(f"{setup}; git add .; git commit -qm start", shell=True, cwd=project, check=True)
    return project


@pytest.fixture
def script(hi):
    """Pipes lines to a chat."""
    return lambda *lines, flags=(): hi(*flags, piped="".join(f"{line}\n" for line in lines))


@pytest.fixture
def shell(hi, project):
    with open_tmux(project, hi.env) as opened:
        yield opened


@pytest.fixture
def start(shell):
    """Starts a chat in the shell, and waits until it is ready."""

    def started(*flags, env=()):
        shell.start("env", *env, "hi", "--no-memory", *flags)
        shell.sees("provider: ")
        return shell

    return started


class Drip:
    """A reply that the test writes piece by piece."""

    def __init__(self):
        self._pieces, self._has_piece = [], threading.Semaphore(0)
        self.response = Response(self._stream())

    def send(self, *events):
        self._pieces.append(stream(*events).pieces)
        self._has_piece.release()

    def say(self, text):
        self.send(chunk(content=text))

    def end(self, finish="stop"):
        self.send(*ending(finish))
        self.send()

    def _stream(self):
        while self._has_piece.acquire(timeout=60) and (pieces := self._pieces.pop(0)):
            yield from pieces


@pytest.fixture
def drip(server):
    """The server's next reply."""
    reply = Drip()
    server.will(reply.response)
    yield reply
    reply.send()
