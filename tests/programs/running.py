"""Starts other people's programs on loopback. `make programs` installs them."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.agent.helpers import eventually

LINKS = Path(__file__).parents[2] / "build" / "programs"


def program(name, *, pinned=False):
    """A pinned program is not looked for on PATH, since another version may answer otherwise."""
    if path := shutil.which(name, path=LINKS if pinned else None):
        return path
    give_up = pytest.fail if os.environ.get("HI_REQUIRE_PROGRAMS") else pytest.skip
    return give_up(f"{name} is not installed; run `make programs`")


def free_port():
    """A port that stays free until it is used, and after: no other test process is given it.

    The kernel's own choice would not do, since it may hand that out again at any time. These lie
    below its range, and each is claimed by holding the UDP port of the same number.
    """
    for port in range(12_000, 16_000):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            atexit.register(claim.close)
            return port
    raise OSError("no port is free")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, folder, is_ready, **env):
    """Gives the file that the program's output goes to. `folder` is its home."""
    log = folder / f"{Path(command[0]).name}.log"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder), **env}
    with log.open("ab") as output:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=env, start_new_session=True, **pipes
        )
    try:
        has_settled = eventually(lambda: process.poll() is not None or is_ready(), seconds=120)
        assert has_settled and process.poll() is None, log.read_text()
        yield log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
