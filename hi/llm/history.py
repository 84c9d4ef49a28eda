"""Makes any conversation acceptable to the model that is about to read it. All adapters share this.

Whatever that model wrote itself goes back untouched.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hi.llm.messages import Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

_MISSING = ToolResult("", "Error: interrupted; it may or may not have taken effect.", is_error=True)
# Several services refuse an empty message, and others two user messages in a row.
_NO_REPLY = Text("(no reply)")
_GO_ON = Text("Go on.")


def prepare(
    messages: Sequence[Message], origin: str, start: int = 0, end: int | None = None
) -> list[Message]:
    """Roles alternate, no message is empty, and each call is answered once, in the next message.

    A conversation can be prepared in parts, cut before any of the assistant's messages.
    """
    prepared: list[Message] = []
    open_calls: dict[str, str] = {}  # from a call's id in `messages` to its id here
    results: dict[str, ToolResult] = {}
    words: list[Part] = []

    def close_users_message(*, is_last: bool) -> None:
        if not (open_calls or words or is_last):
            words.append(_GO_ON)
        answers = [_with_id(results.get(old, _MISSING), new) for old, new in open_calls.items()]
        if answers or words:
            prepared.append(Message(Role.USER, (*answers, *words)))
        for each in (open_calls, results, words):
            each.clear()

    for at, message in enumerate(messages[start:end], start):
        if message.role is Role.USER:
            for part in message.parts:
                if isinstance(part, ToolResult):
                    results[part.call_id] = part
                elif not isinstance(part, Text) or part.text.strip():
                    words.append(part)
            continue
        if at > start or at == 0:
            close_users_message(is_last=False)
        own = message if message.origin == origin else _disowned(message, at)
        open_calls.update((a.id, b.id) for a, b in zip(message.calls, own.calls, strict=True))
        prepared.append(own if open_calls or own.text.strip() else replace(own, parts=(_NO_REPLY,)))
    close_users_message(is_last=end is None)
    return prepared


def _with_id(result: ToolResult, call_id: str) -> ToolResult:
    return result if result.call_id == call_id else replace(result, call_id=call_id)


def _disowned(message: Message, position: int) -> Message:
    """Another model's message, without what only that model may see or would accept."""

    def parts() -> Iterator[Part]:
        for part in message.parts:
            if isinstance(part, ToolCall):
                # Nine letters and digits is the one form that all take; Mistral insists on it.
                digest = hashlib.sha256(ascii((position, part.id)).encode()).hexdigest()
                yield replace(part, id=digest[:9], seal={})
            elif isinstance(part, Text) and part.text:
                yield Text(part.text)
            elif not isinstance(part, Text | Reasoning):
                yield part

    return Message(message.role, tuple(parts()))
