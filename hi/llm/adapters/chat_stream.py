"""Puts a reply together from Chat Completions chunks, as servers really send them."""

from typing import Any

from hi.llm import drafts
from hi.llm.drafts import Draft, DraftCall, DraftText, count
from hi.llm.messages import Reply, Usage
from hi.llm.provider import StreamSink

THINK_TAGS = ("<think>", "</think>")


class ChatReader:
    def __init__(self, emit: StreamSink) -> None:
        self._reasoning = DraftText(emit, is_reasoning=True)
        self._text = DraftText(emit)
        self._content = _TaggedContent(self._reasoning, self._text)
        self._calls: list[tuple[int | None, DraftCall]] = []
        self._usage = Usage()
        self._finish_reason: str | None = None

    def add(self, chunk: Any) -> None:
        if usage := chunk.get("usage"):
            self._usage = _usage(usage)
        for choice in chunk.get("choices") or ():
            # `message` is from a server that does not stream.
            delta = choice.get("delta") or choice.get("message") or {}
            self._add_reasoning(delta)
            self._add_content(delta.get("content") or delta.get("refusal") or "")
            for fragment in delta.get("tool_calls") or ():
                self._add_to_call(fragment)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def reply(self) -> Reply | None:
        if self._finish_reason in (None, "error"):
            return None
        self._content.close()
        parts: list[Draft] = [self._reasoning, self._text, *(call for _, call in self._calls)]
        is_cut = self._finish_reason in ("length", "content_filter")
        return drafts.finish(parts, self._usage, is_cut=is_cut)

    def _add_reasoning(self, delta: Any) -> None:
        """It must go back in the field that it came in, even if it is empty."""
        fields = [
            name for name in ("reasoning_content", "reasoning") if delta.get(name) is not None
        ]
        if fields:
            self._reasoning.seal.setdefault("field", fields[0])
            self._reasoning.add(delta[fields[0]] or delta[fields[-1]])
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._reasoning.seal.setdefault("details", []), detail)

    def _add_content(self, content: Any) -> None:
        if isinstance(content, str):
            self._content.add(content)
            return
        for part in content:
            self._text.add(part.get("text"))
            for thought in part.get("thinking") or ():
                self._reasoning.add(thought.get("text"))

    def _add_to_call(self, fragment: Any) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        call = self._continued_call(index, call_id, name, function.get("arguments"))
        if call is None:
            call = DraftCall(call_id)
            self._calls.append((index, call))
        call.name = call.name or str(name or "")
        call.add(function.get("arguments"))
        if extra := fragment.get("extra_content"):  # Gemini's signature
            call.seal["extra_content"] = extra

    def _continued_call(
        self, index: int | None, call_id: str | None, name: str | None, arguments: object
    ) -> DraftCall | None:
        """The call that a fragment belongs to, or None if it starts one.

        The index should be enough, but servers leave it out, send 0 for every call, give every
        call the same id, or repeat the name in every fragment.
        """
        in_slot = [call for slot, call in self._calls if index in (None, slot)]
        with_id = [call for call in in_slot if call_id and call.id == call_id]
        if not in_slot or (name and call_id and not with_id):
            return None
        latest = (with_id or in_slot)[-1]
        # Parsing at every fragment would take time with the square of the call's size.
        may_open = not isinstance(arguments, str) or arguments.lstrip()[:1] in ("", "{")
        is_next = name and may_open and latest.may_be_whole and latest.parsed() is not None
        if name and latest.name and (name != latest.name or is_next):
            return None
        return latest


class _TaggedContent:
    """Content that may open with reasoning in tags, as it does where no server has parsed it."""

    def __init__(self, reasoning: DraftText, text: DraftText) -> None:
        self._reasoning = reasoning
        self._text = text
        self._target: DraftText | None = None
        self._held = ""

    def add(self, piece: str) -> None:
        opening, closing = THINK_TAGS
        self._held += piece
        if self._target is None:
            start = self._held.lstrip()
            if start.startswith(opening) and self._reasoning.is_empty:
                self._reasoning.seal["field"] = "content"
                self._target, self._held = self._reasoning, start.removeprefix(opening)
            elif not opening.startswith(start):
                self._target = self._text
        if self._target is self._reasoning:
            thought, end, rest = self._held.partition(closing)
            if end:
                self._target, self._held = self._text, rest
            else:  # the tag may have begun
                thought, self._held = thought[: -len(closing)], thought[-len(closing) :]
            self._reasoning.add(thought)
        if self._target is self._text:
            self.close()

    def close(self) -> None:
        (self._target or self._text).add(self._held)
        self._held = ""


def _add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """OpenRouter streams a block of reasoning in pieces, and its signature last."""
    last = details[-1] if details else {}
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece["type"])
    is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if field and is_same and not last.get("signature"):
        joined = (last.get(field) or "") + (piece.get(field) or "")
        last |= {name: value for name, value in piece.items() if value} | {field: joined}
    else:
        details.append(dict(piece))


def _dollars(amount: Any) -> float | None:
    return amount if type(amount) in (int, float) and 0 <= amount < 1e9 else None


def _usage(usage: Any) -> Usage:
    cost = _dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):  # `cost` is then only OpenRouter's own fee
        cost += _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    prompt = count(usage, "prompt_tokens")
    return Usage(
        input=prompt,
        # Google and xAI count reasoning in the total alone.
        output=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        cached=count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens"),
        cache_written=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        cost=cost,
    )
