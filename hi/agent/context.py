"""Shortens a conversation that has outgrown the model's window.

Only tool results change. The user's words stay, and so does whatever the model signed.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from hi.llm.messages import Image, Message, Part, ToolCall, ToolResult

# On the low side for code, so that estimates err towards fitting.
CHARS_PER_TOKEN = 3

_KEPT_CHARS = 200
_NOTE = "\n[the rest was dropped to save room; run the call again if you need it]"


def elide(messages: Sequence[Message], window: int | None) -> list[Message]:
    """Cut tool results, the oldest first, until half is gone and half of `window` is free."""
    size = sum(_size(part) for message in messages for part in message.parts)
    excess = size - min(size, (window or size) * CHARS_PER_TOKEN) // 2

    def shortened(part: Part) -> Part:
        nonlocal excess
        if excess <= 0 or not isinstance(part, ToolResult):
            return part
        kept = max(len(part.text) - excess - len(_NOTE), _KEPT_CHARS)
        if kept + len(_NOTE) >= len(part.text):
            return part
        excess -= len(part.text) - kept - len(_NOTE)
        return replace(part, text=part.text[:kept] + _NOTE)

    return [replace(message, parts=tuple(map(shortened, message.parts))) for message in messages]


def _size(part: Part) -> int:
    if isinstance(part, ToolCall):
        return len(json.dumps(part.arguments))
    return 0 if isinstance(part, Image) else len(part.text)
