"""Shortens tool results, with no model's help.

Nothing else changes. The user's words stay, and so does whatever the model may have signed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hi.agent.repeats import identity
from hi.agent.session.conversation import size_of
from hi.config.schema import CompactionSettings
from hi.llm.messages import Message, Role, ToolCall, ToolResult
from hi.workspace.output import clip

_KEPT_CHARS = 200
_DROPPED = "\n[the rest was dropped to save room; call again if you need it]"
_REPEATED = "[a later call gave the same result]"


def tidy(messages: Sequence[Message], settings: CompactionSettings) -> list[Message]:
    """Drop what says nothing new: results that come again later, and the detail of old errors."""
    texts: dict[int, str] = {}
    seen: set[object] = set()
    for result, call, age in reversed(list(_results(messages))):
        outcome = (identity(call), result.text)
        if settings.dedup and outcome in seen:
            texts[id(result)] = _REPEATED
        elif result.is_error and 0 < settings.purge_errors_after <= age:
            texts[id(result)] = _start_of(result.text)
        seen.add(outcome)
    return _rewritten(messages, lambda result: texts.get(id(result), result.text))


def elide(messages: Sequence[Message], end: int) -> list[Message]:
    """Leave only the start of each result before `end`."""
    return [*_rewritten(messages[:end], lambda result: _start_of(result.text)), *messages[end:]]


def squeeze(messages: Sequence[Message], most_chars: int) -> list[Message]:
    """Clip even the newest results, all to one length, until the whole fits."""
    lengths = sorted(len(result.text) for message in messages for result in message.results)
    room = most_chars - (size_of(messages) - sum(lengths))
    for shorter, length in enumerate(lengths):
        share = room // (len(lengths) - shorter)
        if length > share:
            break
        room -= length
    else:
        return list(messages)
    return _rewritten(messages, lambda result: clip(result.text, max(share, _KEPT_CHARS)))


def _results(messages: Sequence[Message]) -> Iterator[tuple[ToolResult, ToolCall, int]]:
    """Each result, its call, and how many replies have come since."""
    age = sum(message.role is Role.ASSISTANT for message in messages)
    calls: dict[str, ToolCall] = {}
    for message in messages:
        if message.role is Role.ASSISTANT:
            age, calls = age - 1, {call.id: call for call in message.calls}
        yield from ((r, calls[r.call_id], age) for r in message.results if r.call_id in calls)


def _start_of(text: str) -> str:
    return text[:_KEPT_CHARS] + _DROPPED


def _rewritten(messages: Sequence[Message], text_of: Callable[[ToolResult], str]) -> list[Message]:
    """With each result's new text, where that is shorter."""

    def shortened(result: ToolResult) -> ToolResult:
        text = text_of(result)
        return replace(result, text=text) if len(text) < len(result.text) else result

    return [
        replace(m, parts=tuple(shortened(p) if isinstance(p, ToolResult) else p for p in m.parts))
        if m.results
        else m
        for m in messages
    ]
