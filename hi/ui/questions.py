"""Questions on the terminal, answered with a line or a key. Waiting for one can be cancelled."""

import os
import select
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import trio

from hi.commands.front import TYPING_SECONDS, Dismissed, Field, Menu, Question
from hi.errors import UsageError
from hi.ui.diffs import coloured
from hi.ui.screen import Screen

_STDIN = 0
_MOST_SHOWN = 20


class Questions:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def decide(self, question: Question) -> str:
        """One key, with no Enter."""
        for line in coloured(question.detail.split("\n")):
            self._screen.line(line.text, line.tone)
        keys = ", ".join(f"{key}: {meaning}" for key, meaning in question.answers.items())
        with _local_modes(off=termios.ECHO | termios.ICANON):
            if early := (await _read_until_pause(0)).strip():
                self._screen.line(f"This was typed before, so it is left out: {early}", "yellow")
            while True:
                self._screen.end_line()
                self._screen.show(f"{question.prompt} [{keys}] ", "bold")
                typed = await _read()
                if "\n" not in typed:
                    typed += await _read_until_pause(TYPING_SECONDS)
                if (key := question.answer_in(typed)) or not typed.strip(" \n\x04\x1b"):
                    break
                self._screen.show(f"{typed.strip()} is no answer")
        self._screen.show(f"{question.answers.get(key, 'no answer')}\n")
        return key

    async def pick(self, menu: Menu) -> str:
        rows = menu.rows
        while rows:
            shown = rows[:_MOST_SHOWN]
            self._screen.table([(f"{at:>4}", *row) for at, row in enumerate(shown, start=1)])
            if more := len(rows) - len(shown):
                self._screen.line(f"      and {more} more", "dim")
            usual = menu.current if menu.current and rows is menu.rows else "1"
            answer = await self._ask(f"{menu.label} (a number, or words to search for) [{usual}]")
            answer = answer or usual
            if answer in map(str, range(1, len(shown) + 1)):
                return shown[int(answer) - 1][0]
            found = [] if answer.isdecimal() and len(answer) < 3 else menu.matching(answer)
            if found and found[0][0].lower() == answer.lower():
                return found[0][0]
            if not found and menu.takes_other and not answer.isdecimal():
                return answer
            if not found:
                self._screen.line("That is not in the list.", "yellow")
            rows = found or menu.rows
        while not (name := await self._ask(f"The {menu.label.lower()}'s name:")):
            pass
        return name

    async def fill(self, title: str, fields: Sequence[Field]) -> list[str]:
        self._screen.line(title, "bold")
        return [await self._enter(field) for field in fields]

    async def _enter(self, field: Field) -> str:
        if field.choices:
            return await self.pick(Menu(field.label, [(c,) for c in field.choices], field.value))
        notes = ["- clears it"] if field.value else [field.hint] * bool(field.hint)
        notes += ["not shown"] * field.is_secret
        prompt = field.label + f" ({'; '.join(notes)})" * bool(notes)
        prompt += f" [{field.value}]" if field.value else ":"
        while True:
            value = await self._ask(prompt, is_secret=field.is_secret) or field.value
            try:
                field.check(value := "" if value == "-" else value)
            except UsageError as error:
                self._screen.line(str(error), "yellow")
            else:
                return value

    async def _ask(self, prompt: str, *, is_secret: bool = False) -> str:
        with _local_modes(off=termios.ECHO, on=termios.ECHONL) if is_secret else nullcontext():
            self._screen.end_line()
            self._screen.show(f"{prompt} ", "bold")
            line = await _read()
        if not line or line.strip() in ("\x1b", "/exit", "/quit"):
            raise Dismissed
        self._screen.note_line_ended()
        return line.strip()


async def _read() -> str:
    await trio.lowlevel.wait_readable(_STDIN)
    return os.read(_STDIN, 4096).decode(errors="replace")


async def _read_until_pause(seconds: float) -> str:
    typed = ""
    while await is_input_within(seconds) and (more := await _read()):
        typed += more
        if seconds and "\n" in more:
            break
    return typed


async def is_input_within(seconds: float) -> bool:
    """Whether the terminal has something to read, now or by then."""
    with trio.move_on_after(seconds):
        await trio.lowlevel.wait_readable(_STDIN)
    return bool(select.select([_STDIN], [], [], 0)[0])


@contextmanager
def _local_modes(*, off: int, on: int = 0) -> Iterator[None]:
    before, during = termios.tcgetattr(_STDIN), termios.tcgetattr(_STDIN)
    during[3] = during[3] & ~off | on
    termios.tcsetattr(_STDIN, termios.TCSANOW, during)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSANOW, before)
