"""The adapter for OpenAI's Chat Completions protocol, which most endpoints speak."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import trio

from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.http import Http
from hi.llm.messages import Message, Reply, Request, Role, ToolResult
from hi.llm.openai_stream import ReplyBuilder
from hi.llm.provider import ModelInfo, StreamSink
from hi.llm.sse import SseParser

_MODEL_LIST_SECONDS = 2
# Reading to the end of the body lets the connection be used again, but some servers never end it.
_LINGER_SECONDS = 0.1


class OpenAIChat:
    def __init__(self, http: Http, model: str, *, ask_model_list: bool) -> None:
        self._http = http
        self._model = model
        self._ask_model_list = ask_model_list

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        parser, builder = SseParser(), ReplyBuilder(emit)
        async with self._http.post_for_events("chat/completions", self._body(request)) as chunks:
            with trio.CancelScope() as reading:
                async for chunk in chunks:
                    for data in parser.feed(chunk):
                        self._take(data, builder)
                        if data == "[DONE]":
                            reading.relative_deadline = _LINGER_SECONDS
        for data in parser.close():
            self._take(data, builder)
        if not builder.is_finished:
            message = f"{self._http.name} ended the stream in the middle of a reply"
            raise ProviderError(ErrorKind.NETWORK, message)
        return builder.reply()

    async def describe(self) -> ModelInfo:
        if self._ask_model_list:
            malformed = (AttributeError, LookupError, TypeError)
            with trio.move_on_after(_MODEL_LIST_SECONDS), suppress(ProviderError, *malformed):
                return _model_info((await self._http.get_json("models"))["data"], self._model)
        return ModelInfo()

    def _body(self, request: Request) -> dict[str, Any]:
        system = [{"role": "system", "content": request.system}]
        tools = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in request.tools
        ]
        body = {
            "model": self._model,
            "messages": system + [wire for each in request.messages for wire in _to_wire(each)],
            "tools": tools or None,
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        return {name: value for name, value in body.items() if value is not None}

    def _take(self, data: str, builder: ReplyBuilder) -> None:
        if data.strip() in ("", "[DONE]"):
            return
        try:
            chunk = json.loads(data)
            if error := chunk.get("error"):
                code = error.get("code") if isinstance(error, dict) else None
                status = code if isinstance(code, int) and 400 <= code < 600 else 500
                raise self._http.refusal(status, data)
            builder.add(chunk)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            message = f"{self._http.name} sent an event that is not part of a chat completion"
            raise ProviderError(ErrorKind.SERVER, message) from error


def _to_wire(message: Message) -> Iterator[dict[str, Any]]:
    if message.role is Role.USER:
        for part in message.parts:
            if isinstance(part, ToolResult):
                yield {"role": "tool", "tool_call_id": part.call_id, "content": part.text}
        if message.text:
            yield {"role": "user", "content": message.text}
    elif message.calls:
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in message.calls
        ]
        yield {"role": "assistant", "content": message.text or None, "tool_calls": calls}
    else:
        # Several services refuse an empty message, and others two user messages in a row.
        yield {"role": "assistant", "content": message.text or "(no reply)"}


def _model_info(entries: list[dict[str, Any]], model: str) -> ModelInfo:
    # A server with one model, such as llama.cpp's or hi's own, answers to any name.
    entry = entries[0] if len(entries) == 1 else {each["id"]: each for each in entries}[model]
    meta = entry["meta"]

    def stated(name: str, kind: type) -> Any:
        return meta.get(name) if type(meta.get(name)) is kind else None

    return ModelInfo(stated("n_params", int), stated("n_ctx", int), stated("tools", bool))
