"""Questions on the terminal, answered with a line or a key. Waiting for one can be cancelled."""

import os
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import trio

from hi.config.trust import Claim
from hi.errors import UsageError
from hi.ui.screen import Screen, Tone
from hi.workspace.checks import CheckResult

_STDIN = 0
_DIFF_TONES: dict[str, Tone] = {"+": "green", "-": "red", "@": "dim"}


class Questions:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen

    @classmethod
    def if_possible(cls, screen: Screen) -> "Questions | None":
        return cls(screen) if screen.is_terminal and os.isatty(_STDIN) else None

    async def ask(self, prompt: str, *, is_secret: bool = False) -> str:
        """Raises UsageError at the end of input."""
        with _local_modes(off=termios.ECHO, on=termios.ECHONL) if is_secret else nullcontext():
            self.screen.end_line()
            self.screen.show(f"{prompt} ", "bold")
            await trio.lowlevel.wait_readable(_STDIN)
            line = os.read(_STDIN, 4096)
        if not line:
            raise UsageError("no answer was given")
        self.screen.note_line_ended()
        return line.decode(errors="replace").strip()

    async def choose(self, prompt: str, choices: Sequence[str]) -> int:
        self.list(choices)
        while True:
            answer = await self.ask(f"{prompt} [1]") or "1"
            if answer in map(str, range(1, len(choices) + 1)):
                return int(answer) - 1
            self.screen.line(f"Type a number from 1 to {len(choices)}.", "yellow")

    def list(self, choices: Sequence[str]) -> None:
        for number, choice in enumerate(choices, start=1):
            self.screen.line(f"{number:>4}  {choice}")

    async def consent(self, claim: Claim) -> bool:
        self.screen.line(f"{claim.path} can run commands, instruct the model or send code away:")
        for line in claim.lines:
            self.screen.line(f"  {line}", "yellow")
        # What was typed before the question appeared is no answer to it.
        termios.tcflush(_STDIN, termios.TCIFLUSH)
        answer = await self.ask(
            "Trust these settings? [y: yes, n: go on without them, Enter: quit]"
        )
        if answer.lower() not in ("y", "yes", "n", "no"):
            raise UsageError(f"{claim.path} is not trusted")
        return answer.lower() in ("y", "yes")

    async def confirm(self, action: str) -> bool:
        self.screen.line(action, "yellow")
        return await self._yes("Allow this? [y/N]")

    async def accept_tests(self, check: CheckResult) -> bool:
        self.screen.line("The check passes only with these changes to the tests:", "bold")
        for line in check.tests_diff.split("\n"):
            self.screen.line(line, _DIFF_TONES.get(line[:1], "plain"))
        return await self._yes("Accept them? [y/N]")

    async def _yes(self, prompt: str) -> bool:
        """One key, with no Enter."""
        with _local_modes(off=termios.ECHO | termios.ICANON):
            termios.tcflush(_STDIN, termios.TCIFLUSH)
            self.screen.show(f"{prompt} ", "bold")
            await trio.lowlevel.wait_readable(_STDIN)
            is_yes = os.read(_STDIN, 4096).strip().lower() in (b"y", b"yes")
        self.screen.show("yes\n" if is_yes else "no\n")
        return is_yes


@contextmanager
def _local_modes(*, off: int, on: int = 0) -> Iterator[None]:
    before, during = termios.tcgetattr(_STDIN), termios.tcgetattr(_STDIN)
    during[3] = during[3] & ~off | on
    termios.tcsetattr(_STDIN, termios.TCSANOW, during)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSANOW, before)
