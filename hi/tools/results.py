"""Keeps a result within the size that a model is given, and the whole of it in a file."""

from collections.abc import Mapping

from hi.errors import UsageError
from hi.workspace.workspace import Workspace

_USUAL_CHARS = 30_000
# Kept free for the notes that say what was left out, and where to find it.
_NOTE_CHARS = 200


def result_chars(env: Mapping[str, str]) -> int:
    text = env.get("HI_TOOL_RESULT_CHARS", "").strip() or str(_USUAL_CHARS)
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise UsageError(f"HI_TOOL_RESULT_CHARS must be a positive whole number, not {text[:40]!r}")
    return int(text)


def room_within(limit: int) -> int:
    return max(limit - _NOTE_CHARS, limit // 2, 1)


def capped(workspace: Workspace, text: str, limit: int) -> str:
    """The head and tail of `text`, which is where a tool says what it did and how it ended."""
    if len(text) <= limit:
        return text
    room = room_within(limit)
    head, tail = text[: room // 3], text[len(text) - (room - room // 3) :]
    first, last = head.count("\n") + 1, text.count("\n") - tail.count("\n") + 1
    gap = f"[... {len(text) - room:,} characters left out, in lines {first}-{last} ...]"
    return f"{head}\n{gap}\n{tail.rstrip()}\n{keep_whole(workspace, text)}"


def keep_whole(workspace: Workspace, text: str) -> str:
    """Saves `text`, and returns the note that tells a model so."""
    try:
        return f"[full text: {workspace.overflow.save(text)}]"
    except OSError as error:
        return f"[the full text could not be saved: {error.strerror}]"
