"""The parts of a reply while they arrive, whatever the protocol.

Arguments that are not whole JSON are never patched up: the call is marked, and does not run.
"""

import codecs
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from hi.llm.messages import Message, Part, Reasoning, Reply, Role, Text, ToolCall, Usage
from hi.llm.provider import ReasoningDelta, StreamSink, TextDelta

# Above any real count. It keeps a wild one from breaking sums and formats.
MOST_TOKENS = 10**9


class DraftText:
    """Text that arrives in pieces. JSON may cut an emoji's surrogate pair between two of them."""

    def __init__(self, emit: StreamSink, *, is_reasoning: bool = False) -> None:
        self.is_reasoning = is_reasoning
        self.seal: dict[str, Any] = {}
        self._emit = emit
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
        self._pieces: list[str] = []

    def add(self, piece: str | None) -> None:
        if whole := self._decoder.decode((piece or "").encode("utf-16-le", "surrogatepass")):
            self._pieces.append(whole)
            self._emit(ReasoningDelta(whole) if self.is_reasoning else TextDelta(whole))

    @property
    def is_empty(self) -> bool:
        return not self._pieces

    def finish(self, is_cut: bool) -> Text | Reasoning:
        text = "".join(self._pieces) + self._decoder.decode(b"", final=True)
        return Reasoning(text, self.seal) if self.is_reasoning else Text(text, self.seal)


@dataclass
class DraftCall:
    id: str | None = None
    name: str = ""
    seal: dict[str, Any] = field(default_factory=dict)
    _pieces: list[str] = field(default_factory=list)

    def add(self, arguments: object) -> None:
        """Take a piece of the JSON text, or the whole object."""
        if arguments is not None:
            self._pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    @property
    def is_empty(self) -> bool:
        return not any(piece.strip() for piece in self._pieces)

    @property
    def may_be_whole(self) -> bool:
        return next((p for p in reversed(self._pieces) if p.strip()), "").rstrip().endswith("}")

    def parsed(self) -> dict[str, Any] | None:
        # By way of UTF-16, to join the surrogate pairs that were cut between pieces.
        units = "".join(self._pieces).encode("utf-16-le", "surrogatepass")
        try:
            # Not strict: models put raw line breaks in strings, and the meaning is plain.
            value = json.loads(units.decode("utf-16-le", "surrogatepass"), strict=False)
            json.dumps(value, allow_nan=False)  # it must be fit to be sent back
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def finish(self, is_cut: bool) -> ToolCall:
        arguments, defect = self.parsed(), None
        if arguments is None and is_cut:
            defect = "its arguments were cut off at the token limit"
        elif arguments is None and not self.is_empty:
            defect = "its arguments are not a complete JSON object"
        return ToolCall(
            str(self.id or ""), str(self.name or "unnamed"), arguments or {}, defect, self.seal
        )


Draft = DraftText | DraftCall


def finish(drafts: Iterable[Draft], usage: Usage, *, is_cut: bool) -> Reply:
    """Every call of the reply has an id of its own."""
    parts: list[Part] = []
    ids = {""}
    for draft in drafts:
        part = draft.finish(is_cut)
        if isinstance(part, ToolCall):
            part = replace(part, id=new_call_id()) if part.id in ids else part
            ids.add(part.id)
        if isinstance(part, ToolCall) or part.text or part.seal:
            parts.append(part)
    return Reply(Message(Role.ASSISTANT, tuple(parts)), usage, is_cut)


def new_call_id() -> str:
    return f"c{secrets.token_hex(4)}"


def count(fields: Any, *path: str) -> int:
    """The number at `path`, or 0. Endpoints leave out, or null, what they do not count."""
    for name in path:
        fields = (fields or {}).get(name)
    return min(max(int(fields or 0), 0), MOST_TOKENS)
