"""OpenAI's Responses API. Nothing is stored at OpenAI, so reasoning travels encrypted."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hi.config.model import Effort
from hi.llm import drafts
from hi.llm.adapters.base import Adapter, Body, Reader
from hi.llm.adapters.chat import list_openai_models, openai_effort
from hi.llm.drafts import Draft, DraftCall, DraftText, count
from hi.llm.messages import Message, Reasoning, Reply, Request, Role, Text, ToolCall, Usage
from hi.llm.provider import ModelInfo, StreamSink


class OpenAIResponses(Adapter):
    history_field = "input"
    optional = {  # noqa: RUF012
        "temperature": "temperature",
        "max_output_tokens": "max_output_tokens",
        "summary": r"reasoning.summar",
        "include": r'"include|encrypted content is not supported',
        "prompt_cache_key": "prompt_cache_key",
        "tool_choice": "tool.choice",
    }

    def encode(self, request: Request) -> tuple[str, Body]:
        items: list[Body] = []
        for message in request.messages:
            items += (_from_user if message.role is Role.USER else _from_assistant)(message)
        tools = [
            # Strict, the default here, would make every optional parameter a required one.
            {"type": "function", "name": t.name, "description": t.description}
            | {"parameters": t.schema, "strict": False}
            for t in request.tools
        ]
        # Requests with one key go to the machine that has their prefix.
        cache_key = hashlib.sha256(ascii(request.system).encode()).hexdigest()[:32]
        return "responses", {
            "model": self.model.name,
            "instructions": request.system or None,
            "input": items,
            "tools": tools or None,
            "tool_choice": "required" if request.must_call else None,
            "temperature": request.temperature,
            "max_output_tokens": self.output_limit(request),
            "reasoning": self._reasoning(),
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": cache_key if self.model.prompt_cache else None,
            "store": False,
            "stream": True,
        }

    def reader(self, emit: StreamSink) -> Reader:
        return _ResponsesReader(emit)

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        reply = await super().complete(request, emit)
        # llama.cpp's server calls a reply complete although the limit ended it.
        limit = self.output_limit(request)
        return replace(reply, is_cut=True) if limit and reply.usage.output == limit else reply

    def failure_in(self, event: Any) -> object:
        if event.get("type") == "response.failed":
            return {"error": event["response"].get("error") or "the response failed"}
        return event if event.get("type") == "error" or event.get("error") else None

    async def list_models(self) -> list[ModelInfo]:
        return await list_openai_models(self)

    def _reasoning(self) -> Body | None:
        effort = self.model.effort
        if effort is None:
            return None  # a model that does not reason refuses the field
        is_shown = effort is not Effort.OFF and self.sends("summary")
        return {"effort": openai_effort(effort)} | ({"summary": "auto"} if is_shown else {})


def _from_user(message: Message) -> Iterator[Body]:
    for result in message.results:
        yield {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
    content = [
        {"type": "input_image", "image_url": i.url, "detail": "auto"} for i in message.images
    ]
    content += [{"type": "input_text", "text": text} for text in [message.paragraphs] if text]
    if content:
        yield {"role": "user", "content": content}


def _from_assistant(message: Message) -> Iterator[Body]:
    """A reasoning item is refused without what followed it, and that item's id without it."""
    parts = list(message.parts)
    while isinstance(parts[-1], Reasoning):
        parts.pop()
    keeps_ids = all(part.seal for part in parts if isinstance(part, Reasoning))
    for part in parts:
        if isinstance(part, Reasoning) and keeps_ids:
            yield dict(part.seal)
        elif isinstance(part, Text) and "id" in part.seal and keeps_ids:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            yield {"type": "message", "role": "assistant", "content": content, **part.seal}
        elif isinstance(part, Text):
            phase = {"phase": part.seal["phase"]} if "phase" in part.seal else {}
            yield {"role": "assistant", "content": part.text, **phase}
        elif isinstance(part, ToolCall):
            arguments = json.dumps(part.arguments, ensure_ascii=False)
            call = {"call_id": part.id, "name": part.name, "arguments": arguments}
            yield {"type": "function_call", **call, **(part.seal if keeps_ids else {})}


class _ResponsesReader:
    """Deltas are for showing. What is kept comes from each item's `done` event, which is whole."""

    def __init__(self, emit: StreamSink) -> None:
        self._emit = emit
        self._items: dict[int, Draft] = {}
        self._response: Any = None

    def add(self, event: Any) -> None:
        index = event.get("output_index")
        match event["type"].removeprefix("response."):
            case "output_item.added":
                self._open(index, event["item"])
            case "output_item.done":
                self._close(index, event["item"])
            case "reasoning_summary_part.added" if event.get("summary_index"):
                self._items[index].add("\n\n")
            case (
                "output_text.delta"
                | "refusal.delta"
                | "reasoning_text.delta"
                | "reasoning_summary_text.delta"
                | "function_call_arguments.delta"
            ):
                self._items[index].add(event["delta"])
            case "completed" | "incomplete":
                self._response = event["response"]

    def reply(self) -> Reply | None:
        if self._response is None:
            return None
        counts = self._response.get("usage")
        usage = Usage(
            input=count(counts, "input_tokens"),
            output=count(counts, "output_tokens"),
            cached=count(counts, "input_tokens_details", "cached_tokens"),
            cache_written=count(counts, "input_tokens_details", "cache_write_tokens"),
        )
        is_cut = self._response.get("status") == "incomplete"
        return drafts.finish(self._items.values(), usage, is_cut=is_cut)

    def _open(self, index: int, item: Any) -> None:
        if item["type"] == "function_call":
            self._items[index] = DraftCall(item["call_id"], item["name"])
        elif item["type"] in ("message", "reasoning"):
            self._items[index] = DraftText(self._emit, is_reasoning=item["type"] == "reasoning")

    def _close(self, index: int, item: Any) -> None:
        if index not in self._items or item["type"] == "function_call":
            self._open(index, item)
        draft = self._items.get(index)
        if isinstance(draft, DraftCall):
            draft.add(item["arguments"])
            draft.seal |= _fields(item, "id", "namespace")
        elif draft and draft.is_reasoning:
            if item.get("encrypted_content") or item.get("content"):
                draft.seal |= _fields(item, "type", "id", "summary", "content", "encrypted_content")
        elif draft:
            if draft.is_empty:
                draft.add("".join(c.get("text") or c.get("refusal") or "" for c in item["content"]))
            draft.seal |= _fields(item, "id", "status", "phase")


def _fields(item: Any, *names: str) -> Body:
    return {name: item[name] for name in names if item.get(name) is not None}
