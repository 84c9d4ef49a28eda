"""Puts a reply together from Chat Completions chunks, as servers really send them.

Arguments that are not whole JSON are never patched up: the call is marked, and does not run.
"""

import codecs
import json
import secrets
from dataclasses import dataclass
from typing import Any

from hi.llm.messages import Message, Part, Reasoning, Reply, Role, Text, ToolCall, Usage
from hi.llm.provider import ReasoningDelta, StreamSink, TextDelta


class ReplyBuilder:
    def __init__(self, emit: StreamSink) -> None:
        self._emit = emit
        self._text = _StreamedText()
        self._reasoning = _StreamedText()
        self._drafts: list[_DraftCall] = []
        self._usage = Usage()
        self._finish_reason: str | None = None

    @property
    def is_finished(self) -> bool:
        return self._finish_reason not in (None, "error")

    def add(self, chunk: dict[str, Any]) -> None:
        if usage := chunk.get("usage"):
            self._usage = Usage(
                input=int(usage.get("prompt_tokens") or 0),
                output=int(usage.get("completion_tokens") or 0),
                cached=int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            )
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            reasoning = delta.get("reasoning_content") or delta.get("reasoning")
            if piece := self._reasoning.add(reasoning or ""):
                self._emit(ReasoningDelta(piece))
            if piece := self._text.add(delta.get("content") or ""):
                self._emit(TextDelta(piece))
            for fragment in delta.get("tool_calls") or ():
                self._add_to_call(fragment)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def reply(self) -> Reply:
        is_cut = self._finish_reason in ("length", "content_filter")
        parts: list[Part] = []
        if reasoning := self._reasoning.whole():
            parts.append(Reasoning(reasoning))
        if text := self._text.whole():
            parts.append(Text(text))
        ids: set[str] = set()
        for draft in self._drafts:
            call_id = draft.id if draft.id and draft.id not in ids else f"c{secrets.token_hex(4)}"
            ids.add(call_id)
            parts.append(draft.finish(call_id, is_cut))
        return Reply(Message(Role.ASSISTANT, tuple(parts)), self._usage, is_cut)

    def _add_to_call(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        draft = self._continued_call(index, call_id, name)
        if draft is None:
            draft = _DraftCall(index, call_id)
            self._drafts.append(draft)
        draft.name = draft.name or str(name or "")
        arguments = function.get("arguments")
        if arguments is not None:
            draft.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def _continued_call(
        self, index: int | None, call_id: str | None, name: str | None
    ) -> "_DraftCall | None":
        """The call that a fragment belongs to, or None if it starts one.

        The index should be enough, but servers leave it out, send 0 for every call, give every
        call the same id, or repeat the name in every fragment.
        """
        in_slot = [draft for draft in self._drafts if index in (None, draft.index)]
        with_id = [draft for draft in in_slot if call_id and draft.id == call_id]
        if not in_slot or (name and call_id and not with_id):
            return None
        latest = (with_id or in_slot)[-1]
        if name and latest.name and (name != latest.name or latest.parsed() is not None):
            return None
        return latest


@dataclass
class _DraftCall:
    index: int | None
    id: str | None
    name: str = ""
    arguments: str = ""

    def parsed(self) -> dict[str, Any] | None:
        try:
            # Not strict: models put raw line breaks in strings, and the meaning is plain.
            value = json.loads(_mend(self.arguments), strict=False)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def finish(self, call_id: str, is_cut: bool) -> ToolCall:
        name = self.name or "unnamed"
        arguments = self.parsed()
        if arguments is not None or not (self.arguments.strip() or is_cut):
            return ToolCall(call_id, name, arguments or {})
        if is_cut:
            return ToolCall(call_id, name, {}, "its arguments were cut off at the token limit")
        return ToolCall(call_id, name, {}, "its arguments are not a complete JSON object")


class _StreamedText:
    """Text that arrives in pieces. JSON may cut an emoji's surrogate pair between two of them."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
        self._pieces: list[str] = []

    def add(self, piece: str) -> str:
        """As much of `piece` as is complete."""
        self._pieces.append(self._decoder.decode(piece.encode("utf-16-le", "surrogatepass")))
        return self._pieces[-1]

    def whole(self) -> str:
        return "".join(self._pieces) + self._decoder.decode(b"", final=True)


def _mend(text: str) -> str:
    """Join the surrogate pairs that were cut between fragments."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
