"""The output of Anthropic's Messages API: a list of blocks, and its own shape for errors."""

from collections.abc import Iterator

from hi.local.apis.common import Failure, Writer, new_id, parse_arguments, seal
from hi.local.apis.fields import Json
from hi.local.request import Arguments, CallStart, Ending, Piece, Reasoning, Text

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}


def error_body(failure: Failure) -> Json:
    # By these words Claude Code knows to compact its conversation.
    lead = "prompt is too long: " if failure.code == "context_length_exceeded" else ""
    kind = _ERROR_TYPES.get(failure.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": lead + failure.message}}


class MessageWriter(Writer):
    def __init__(self, model: str, max_tokens: int, *, hides: bool) -> None:
        """With `hides`, thinking travels only in its block's signature."""
        self._max_tokens, self._hides = max_tokens, hides
        self._blocks: list[Json] = []
        self._message: Json = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
        }
        self._open: str | None = None  # the last block's type
        self._unsent = ""  # its hidden thinking, or the JSON of its input

    def start(self, prompt_tokens: int) -> Iterator[Json]:
        usage = {"input_tokens": prompt_tokens, "output_tokens": 0}
        yield {"type": "message_start", "message": self._message | {"usage": usage}}

    def ping(self) -> Iterator[Json]:
        yield {"type": "ping"}

    def add(self, choice: int, piece: Piece) -> Iterator[Json]:
        match piece:
            case Text(text):
                if self._open != "text":
                    yield from self._begin({"type": "text", "text": ""})
                yield self._extend("text", text)
            case Reasoning(text):
                if self._open != "thinking":
                    yield from self._begin({"type": "thinking", "thinking": "", "signature": ""})
                if self._hides:
                    self._unsent += text
                else:
                    yield self._extend("thinking", text)
            case CallStart(_, id, name):
                yield from self._begin({"type": "tool_use", "id": id, "name": name, "input": {}})
            case Arguments(_, text):
                self._unsent += text
                yield self._delta({"type": "input_json_delta", "partial_json": text})

    def end(self, choice: int, ending: Ending) -> Iterator[Json]:
        yield from self._close()
        delta = {"stop_reason": self._stop_reason(ending), "stop_sequence": ending.stop}
        usage = {
            "input_tokens": ending.prompt_tokens - ending.reused_tokens,
            "cache_read_input_tokens": ending.reused_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": ending.reply_tokens,
            "output_tokens_details": {"thinking_tokens": ending.reasoning_tokens},
        }
        self._message |= delta | {"usage": usage}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

    def fail(self, failure: Failure) -> Iterator[Json]:
        yield error_body(failure)

    def whole(self) -> Json:
        return self._message

    def _stop_reason(self, ending: Ending) -> str:
        if ending.reason == "length":
            is_limit = ending.reply_tokens == self._max_tokens
            return "max_tokens" if is_limit else "model_context_window_exceeded"
        if ending.reason == "calls":
            return "tool_use"
        return "stop_sequence" if ending.stop else "end_turn"

    def _begin(self, block: Json) -> Iterator[Json]:
        yield from self._close()
        self._open, self._unsent = block["type"], ""
        self._blocks.append(block)
        yield self._event("start") | {"content_block": block}

    def _close(self) -> Iterator[Json]:
        if self._open == "thinking":
            yield self._extend("signature", seal(self._unsent))
        elif self._open == "tool_use":
            self._blocks[-1]["input"] = parse_arguments(self._unsent) or {}
        if self._open:
            yield self._event("stop")

    def _extend(self, field: str, text: str) -> Json:
        self._blocks[-1][field] += text
        return self._delta({"type": f"{field}_delta", field: text})

    def _delta(self, delta: Json) -> Json:
        return self._event("delta") | {"delta": delta}

    def _event(self, kind: str) -> Json:
        return {"type": f"content_block_{kind}", "index": len(self._blocks) - 1}
