"""Cleans up after a hi that had no chance to, as after SIGKILL."""

import subprocess
from contextlib import suppress
from pathlib import Path

# Only hi holds the other end of its input, which thus closes however hi dies.
_WAIT_FOR_DEATH = "while read -r line; do told=$line; done"


class Watchdog:
    """A shell that runs `script` if hi dies without dismissing it. Raises OSError."""

    def __init__(self, script: str, argument: str | Path) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", f"{_WAIT_FOR_DEATH}\n{script}", "hi-watchdog", argument],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )

    def tell(self, line: str) -> None:
        """The script finds the last line in `$told`."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # somebody has killed it
            self._process.stdin.write(f"{line}\n".encode())

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()
