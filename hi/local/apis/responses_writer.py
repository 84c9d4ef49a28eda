"""The output of the Responses API: a list of items, each opened, filled and closed by events."""

import time
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from hi.local.apis.common import Failure, Writer, new_id, parse_arguments, seal
from hi.local.apis.fields import Json
from hi.local.apis.openai import token_json
from hi.local.apis.responses_tools import Origin
from hi.local.request import Arguments, CallStart, Ending, Piece, Reasoning, Text, Token


class _Prose(NamedTuple):
    """The API's names around one kind of text."""

    field: str  # the item's list of parts
    part_type: str
    part_event: str
    text_event: str


_ANSWER = _Prose("content", "output_text", "content_part", "output_text")
_REASONING = _Prose("content", "reasoning_text", "content_part", "reasoning_text")
_SUMMARY = _Prose("summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text")


class ResponseWriter(Writer):
    def __init__(
        self, settings: Json, origins: Mapping[str, Origin], *, summarizes: bool, seals: bool
    ) -> None:
        """With `summarizes`, reasoning goes where clients look for a summary to show."""
        self._origins, self._seals = origins, seals
        self._reasoning = _SUMMARY if summarizes else _REASONING
        self._output: list[Json] = []
        self._response = settings | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "store": False,
            "usage": None,
        }
        self._numbers = count()
        self._open: _Prose | CallStart | None = None
        self._arguments = ""
        self._tokens: list[Json] = []  # those whose piece is yet to come

    def start(self, prompt_tokens: int) -> Iterator[Json]:
        yield self._event("created", response=self._response)
        yield from self.ping()

    def ping(self) -> Iterator[Json]:
        yield self._event("in_progress", response=self._response)

    def add(self, choice: int, piece: Piece) -> Iterator[Json]:
        match piece:
            case Token():
                self._tokens.append(token_json(piece))
                return
            case Text(text) | Reasoning(text):
                prose = _ANSWER if isinstance(piece, Text) else self._reasoning
                if self._open is not prose:
                    yield from self._close()
                    yield from self._open_prose(prose)
                yield self._extend_prose(prose, text)
            case CallStart():
                yield from self._close()
                self._open, self._arguments = piece, ""
                if self._origins[piece.name].type == "function":
                    yield self._added(self._call(piece, "function_call", "fc_", arguments=""))
            case Arguments(_, text):
                self._arguments += text
                assert isinstance(self._open, CallStart)
                if self._origins[self._open.name].type == "function":
                    self._output[-1]["arguments"] = self._arguments
                    yield self._in_item("function_call_arguments.delta", delta=text)
        self._tokens = []

    def end(self, choice: int, ending: Ending) -> Iterator[Json]:
        is_cut = ending.reason == "length"
        status = "incomplete" if is_cut else "completed"
        yield from self._close(status)
        self._response |= {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "usage": {
                "input_tokens": ending.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": ending.reused_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": ending.reply_tokens,
                "output_tokens_details": {"reasoning_tokens": ending.reasoning_tokens},
                "total_tokens": ending.prompt_tokens + ending.reply_tokens,
            },
        }
        yield self._event(status, response=self._response)

    def fail(self, failure: Failure) -> Iterator[Json]:
        error = {"code": "server_error", "message": failure.message}
        yield self._event("failed", response=self._response | {"status": "failed", "error": error})

    def whole(self) -> Json:
        return self._response

    def _open_prose(self, prose: _Prose) -> Iterator[Json]:
        self._open = prose
        item: Json = {"status": "in_progress", "content": []}
        part: Json = {"type": prose.part_type, "text": ""}
        if prose is _ANSWER:
            item |= {"id": new_id("msg_"), "type": "message", "role": "assistant"}
            part |= {"annotations": [], "logprobs": []}
        else:
            item |= {"id": new_id("rs_"), "type": "reasoning", "summary": []}
        yield self._added(item)
        item[prose.field].append(part)
        yield self._in_part(prose, f"{prose.part_event}.added", part=part)

    def _extend_prose(self, prose: _Prose, text: str) -> Json:
        [part] = self._output[-1][prose.field]
        part["text"] += text
        event = self._in_part(prose, f"{prose.text_event}.delta", delta=text)
        if prose is _ANSWER:
            part["logprobs"] += self._tokens
            event["logprobs"] = self._tokens
        return event

    def _close(self, status: str = "completed") -> Iterator[Json]:
        opened, self._open = self._open, None
        if isinstance(opened, _Prose):
            [part] = self._output[-1][opened.field]
            content = {name: part[name] for name in ("text", "logprobs") if name in part}
            yield self._in_part(opened, f"{opened.text_event}.done", **content)
            yield self._in_part(opened, f"{opened.part_event}.done", part=part)
            if opened is not _ANSWER and self._seals:
                self._output[-1]["encrypted_content"] = seal(part["text"])
            yield self._done(status)
        elif opened and self._origins[opened.name].type == "function":
            name, arguments = self._output[-1]["name"], self._arguments
            yield self._in_item("function_call_arguments.done", name=name, arguments=arguments)
            yield self._done(status)
        elif opened and (parsed := parse_arguments(self._arguments)) is not None:
            yield from self._other_call(opened, parsed)

    def _other_call(self, call: CallStart, arguments: Json) -> Iterator[Json]:
        """These are sent only when whole: a client could not tell half a patch from all of it."""
        if self._origins[call.name].type == "custom":
            text = arguments["input"]
            yield self._added(self._call(call, "custom_tool_call", "ctc_", input=""))
            self._output[-1]["input"] = text
            yield self._in_item("custom_tool_call_input.delta", delta=text)
            yield self._in_item("custom_tool_call_input.done", input=text)
        else:
            fields = {"arguments": arguments, "execution": "client"}
            yield self._added(self._call(call, "tool_search_call", "tsc_", **fields))
        yield self._done("completed")

    def _call(self, call: CallStart, kind: str, prefix: str, **fields: Any) -> Json:
        _, name, namespace = self._origins[call.name]
        item = {"id": new_id(prefix), "type": kind, "status": "in_progress", "call_id": call.id}
        return item | {"name": name} | ({"namespace": namespace} if namespace else {}) | fields

    def _added(self, item: Json) -> Json:
        self._output.append(item)
        return self._event("output_item.added", output_index=len(self._output) - 1, item=item)

    def _done(self, status: str) -> Json:
        item = self._output[-1]
        item["status"] = status
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _in_part(self, prose: _Prose, kind: str, **fields: Any) -> Json:
        return self._in_item(kind, **{f"{prose.field}_index": 0}, **fields)

    def _in_item(self, kind: str, **fields: Any) -> Json:
        id = self._output[-1]["id"]
        return self._event(kind, item_id=id, output_index=len(self._output) - 1, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
