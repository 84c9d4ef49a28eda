"""Puts text on the clipboard of the machine that the user sits at."""

import base64
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import trio

from hi.errors import HiError
from hi.ui.screen import inert

# Each with the variable that shows its desktop to be there.
_PROGRAMS = (
    ("PATH", ("pbcopy",)),
    ("WAYLAND_DISPLAY", ("wl-copy",)),
    ("DISPLAY", ("xclip", "-selection", "clipboard")),
    ("DISPLAY", ("xsel", "--clipboard", "--input")),
)
_SECONDS = 3


async def copy(
    text: str, env: Mapping[str, str], to_terminal: Callable[[str], None] | None
) -> None:
    """By every way there is, since a terminal does not say whether it honours OSC 52, and over
    SSH nothing else reaches the user."""
    # Inert, or pasting it into a shell could end the paste early and run the rest.
    data = inert(text).encode()
    if to_terminal:
        to_terminal(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
    done = [await _feed(command, data, env) for command in _commands(env)]
    if not (to_terminal or any(done)):
        raise HiError("there is no terminal or clipboard program to copy with; use /export")


def _commands(env: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    if env.get("TMUX"):  # by default it takes no OSC 52 from a program
        yield "tmux", "load-buffer", "-w", "-"
    for variable, command in _PROGRAMS:
        if env.get(variable) and shutil.which(command[0], path=env.get("PATH")):
            yield command
            return


async def _feed(command: tuple[str, ...], data: bytes, env: Mapping[str, str]) -> bool:
    with trio.move_on_after(_SECONDS), suppress(OSError, subprocess.CalledProcessError):
        quiet = subprocess.DEVNULL
        await trio.run_process(command, stdin=data, stdout=quiet, stderr=quiet, env=env)
        return True
    return False
