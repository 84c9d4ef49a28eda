"""Makes any conversation acceptable to the model that is about to read it. All adapters share this.

Whatever that model wrote itself goes back untouched.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hi.llm.messages import Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

_INTERRUPTED = "Error: the call was interrupted, and may or may not have taken effect."
# Several services refuse an empty message, and others two user messages in a row.
_NO_REPLY = Text("(no reply)")


def prepare(messages: Iterable[Message], origin: str) -> list[Message]:
    """Roles alternate, no message is empty, and each call is answered once, in the next message."""
    prepared: list[Message] = []
    open_calls: dict[str, str] = {}  # from a call's id in `messages` to its id here

    def add_to_user(parts: tuple[Part, ...]) -> None:
        if prepared and prepared[-1].role is Role.USER:
            parts = prepared.pop().parts + parts
        if parts:
            prepared.append(Message(Role.USER, parts))

    def close_calls(results: dict[str, ToolResult]) -> None:
        missing = ToolResult("", _INTERRUPTED, is_error=True)
        add_to_user(
            tuple(_with_id(results.get(old, missing), new) for old, new in open_calls.items())
        )
        open_calls.clear()

    for message in messages:
        close_calls({result.call_id: result for result in message.results})
        if message.role is Role.USER:
            add_to_user(tuple(p for p in message.parts if not _is_blank_or_result(p)))
            continue
        own = message if message.origin == origin else _disowned(message, len(prepared))
        open_calls.update((a.id, b.id) for a, b in zip(message.calls, own.calls, strict=True))
        if not (own.calls or own.text.strip()):
            own = replace(own, parts=(_NO_REPLY,))
        if prepared and prepared[-1].role is Role.ASSISTANT:
            add_to_user((Text("Go on."),))
        prepared.append(own)
    close_calls({})
    return prepared


def _with_id(result: ToolResult, call_id: str) -> ToolResult:
    return result if result.call_id == call_id else replace(result, call_id=call_id)


def _is_blank_or_result(part: Part) -> bool:
    return isinstance(part, ToolResult) or (isinstance(part, Text) and not part.text.strip())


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
