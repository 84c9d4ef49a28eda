"""Piped input. It is taken whole or refused, never cut or given up on in silence."""

import errno
import os
import sys

import trio

from hi.agent.events import Emit
from hi.agent.task import MOST_TEXT_BYTES
from hi.errors import UsageError
from hi.llm.provider import Notice

_PATIENCE_SECONDS = 2


async def read_piped_input(emit: Emit) -> str:
    """All of stdin, or nothing if it is a terminal."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""

    async def explain_the_wait() -> None:
        await trio.sleep(_PATIENCE_SECONDS)
        text = "waiting for piped input to end (if there is none, run hi with </dev/null)"
        emit(Notice(text, is_warning=True))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(explain_the_wait)
        # In a thread, since stdin may be a file, and is shared: it must not be made non-blocking.
        data = await trio.to_thread.run_sync(_read, abandon_on_cancel=True)
        nursery.cancel_scope.cancel()

    if len(data) > MOST_TEXT_BYTES:
        raise UsageError("the piped input is over 1 MiB; cut it down with tail or grep")
    if b"\0" in data:
        raise UsageError("the piped input is binary or UTF-16; hi reads UTF-8 text")
    text = data.decode("utf-8-sig", "replace")
    return text if text.strip() else ""


def _read() -> bytes:
    data = b""
    try:
        while len(data) <= MOST_TEXT_BYTES and (chunk := os.read(0, 1 << 16)):
            data += chunk
    except OSError as error:
        # EBADF: opened for writing only, as nohup leaves it.
        if error.errno != errno.EBADF:
            raise UsageError(f"cannot read the piped input: {error.strerror}") from None
    return data
