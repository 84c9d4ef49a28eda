"""Tool calls that a model wrote as text, because its server did not recognise them.

Only a reply that is nothing but calls counts. One amid prose may be an example.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hi.llm.drafts import DraftCall, new_call_id
from hi.llm.messages import Json, Message, Reply, Request, Role, ToolCall, ToolSpec
from hi.llm.provider import StreamSink, Wrapper

_OPENING, _CLOSING = "<tool_call>", "</tool_call>"
_MARKERS = ("[TOOL_CALLS]", "<|python_tag|>")  # Mistral's and Llama's
_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_JSON_CALL = re.compile(r'\{\s*"name"\s*:\s*"[\w-]+"\s*,\s*"(arguments|parameters)"')
_CALL_FIELDS = {"name", "arguments", "parameters", "id", "type"}
# Qwen's coder models write no JSON.
_FUNCTION = re.compile(r"<function=([^>\s]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"\s*<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)


class ReadingTextCalls(Wrapper):
    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        reply = await self.inner.complete(request, emit)
        if request.tools and not (reply.message.calls or reply.is_cut):
            calls = calls_in(reply.message.text, request.tools)
            if calls and {call.name for call in calls} <= {tool.name for tool in request.tools}:
                # With no origin, as it is no longer what the model signed.
                return replace(reply, message=Message(Role.ASSISTANT, tuple(calls)))
        return reply


def calls_in(text: str, tools: Sequence[ToolSpec]) -> list[ToolCall]:
    """The calls that make up all of `text`, whether or not their tools exist."""
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    for marker in _MARKERS:
        text = text.removeprefix(marker).lstrip()
    pieces = [text]
    if text.startswith(_OPENING):
        inner = text.removeprefix(_OPENING).removesuffix(_CLOSING)
        pieces = re.split(rf"{_CLOSING}\s*{_OPENING}", inner)
    try:
        return [call for piece in pieces for call in _read(piece.strip(), tools)]
    except (ValueError, RecursionError):
        return []


def ends_with_call(text: str) -> bool:
    """Whether the model seems to have stopped for the result of a call that was not run."""
    text = text.strip()
    if text.endswith((_CLOSING, "</function>")) or text.startswith((_OPENING, *_MARKERS)):
        return True
    if calls_in(text, ()) or re.search(rf"{_OPENING}\s*[{{<]", text.rpartition(_CLOSING)[2]):
        return True
    try:
        json.loads(text)  # whole, and so an answer that only resembles a call
    except (ValueError, RecursionError):
        return _JSON_CALL.match(text) is not None
    return False


def _read(piece: str, tools: Sequence[ToolSpec]) -> list[ToolCall]:
    """Raises ValueError if `piece` is anything but calls."""
    calls: list[ToolCall] = []
    while piece:
        if function := _FUNCTION.match(piece):
            (name, body), end = function.groups(), function.end()
            schema = next((tool.schema for tool in tools if tool.name == name), {})
            calls.append(_call(name, _parameters(body.strip(), schema.get("properties", {}))))
        else:
            value, end = json.JSONDecoder(strict=False).raw_decode(piece)
            calls += map(_from_json, value if isinstance(value, list) else [value])
        piece = piece[end:].lstrip("; \r\n")
    return calls


def _parameters(body: str, properties: Json) -> Json:
    arguments, at = {}, 0
    while at < len(body):
        if not (parameter := _PARAMETER.match(body, at)):
            raise ValueError
        (name, value), at = parameter.groups(), parameter.end()
        arguments[name] = value
        if properties.get(name, {}).get("type", "string") != "string":
            with suppress(ValueError):
                arguments[name] = json.loads(value)
    return arguments


def _from_json(value: Any) -> ToolCall:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not (isinstance(value, dict) and value.keys() <= _CALL_FIELDS):
        raise ValueError
    name, arguments = value.get("name"), value.get("arguments", value.get("parameters"))
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)):
        raise ValueError
    if not isinstance(arguments, dict | str):
        raise ValueError
    return _call(name, arguments)


def _call(name: str, arguments: object) -> ToolCall:
    draft = DraftCall(new_call_id(), name)
    draft.add(arguments)
    return draft.finish(is_cut=False)
