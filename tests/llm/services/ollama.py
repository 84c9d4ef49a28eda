"""Ollama's own API, as version 0.24 answers.

The real server ignores unknown fields, takes unpaired results, and cuts a long prompt unless told
not to. All three leave the model with less than was meant, so here they are faults.
"""

import json
from typing import Any, ClassVar, Literal, Required, TypedDict

from ollama import Message, Options, Tool
from ollama._types import ChatRequest
from pydantic import ValidationError

from tests.llm.services.base import (
    INPUT,
    OUTPUT,
    WINDOW,
    Call,
    End,
    Service,
    Thought,
    Trouble,
    as_json,
    decline_if,
    halves,
    new_id,
    require,
    require_shape,
)
from tests.llm.services.shapes import without

DEFAULT_WINDOW = 4096
TOO_LONG = "the input length exceeds the context length"
DETAILS = {"format": "gguf", "family": "qwen3", "parameter_size": "8.2B"}


class Newer(TypedDict, total=False):
    """What the server reads and the SDK does not list, or lists more loosely."""

    messages: Required[list[dict[str, Any]]]
    options: Options
    think: bool | Literal["low", "medium", "high", "max"]
    truncate: bool
    shift: bool
    tools: list[dict[str, Any]]


def as_in_sdk(message):
    """The SDK has no ids for calls, and wraps each image in an object."""
    calls = [{"function": without(each["function"], "index")} for each in calls_of(message)]
    return without(message, "tool_call_id", "images") | {"tool_calls": calls}


def calls_of(message):
    return message.get("tool_calls") or ()


class Ollama(Service):
    wire = "ollama"
    model = "qwen3:8b"
    root = ""
    content_type = "application/x-ndjson"
    cached = written = 0
    failure = "an error was encountered while running the model: unexpected EOF"
    capabilities = ("completion", "tools", "thinking", "vision")
    length = WINDOW
    characters_per_token = 4
    troubles: ClassVar = {
        Trouble.BAD_KEY: (401, "unauthorized", {}),
        Trouble.NO_MODEL: (404, "model 'qwen0' not found", {}),
        Trouble.SPENT: (402, "payment required", {}),
        Trouble.RATE: (429, "too many requests", {}),
        Trouble.TOKEN_RATE: (429, "too many tokens per minute", {}),
        Trouble.OVERFLOW: (400, TOO_LONG, {}),
        Trouble.OVERLOADED: (503, "server busy, please try again.", {}),
        Trouble.NO_TOOLS: (400, "qwen3:8b does not support tools", {}),
    }

    def error(self, status, message):
        return as_json({"error": message}, status)

    def frame(self, event):
        return json.dumps(event, ensure_ascii=False) + "\n"

    def route(self, method, path, query, body):
        match method, path:
            case "POST", "/api/chat":
                return self.reply(path, body, body.get("model"))
            case "POST", "/api/show":
                info = {"general.architecture": "qwen3", "general.parameter_count": 8190735360}
                info["qwen3.context_length"] = self.length
                shown = {"details": DETAILS, "model_info": info, "capabilities": self.capabilities}
                return as_json(shown)
            case "GET", "/api/tags":
                models = [{"name": each, "model": each, "details": DETAILS} for each in self.models]
                return as_json({"models": models})
            case "GET", "/api/version":
                return as_json({"version": "0.24.0"})

    def read(self, heard):
        body = heard.body
        require_shape(without(body, *Newer.__annotations__), ChatRequest)
        require_shape({key: body[key] for key in Newer.__annotations__ if key in body}, Newer)
        require(body.get("stream", True) and body["messages"], "only a streamed chat is scripted")
        waiting = []
        for message in body["messages"]:
            self.read_message(heard, message, waiting)
        require(not waiting, "a call has no result")
        try:
            heard.tools = [Tool(**tool).function.name for tool in body.get("tools", ())]
        except ValidationError:
            require(False, "json: cannot unmarshal into Go struct field ToolFunctionParameters")
        options, think = body.get("options", {}), body.get("think")
        heard.temperature, heard.max_tokens = options.get("temperature"), options.get("num_predict")
        heard.effort = think
        for capability, is_used in {"tools": heard.tools, "thinking": think}.items():
            is_lacking = is_used and capability not in self.capabilities
            decline_if(is_lacking, f'"{heard.model}" does not support {capability}')
        size = sum(len(message.get("content") or "") for message in body["messages"])
        window = min(options.get("num_ctx", DEFAULT_WINDOW), self.length)
        if size / self.characters_per_token > window:
            require(body.get("truncate") is False, "the prompt would be cut, with status 200")
            decline_if(True, TOO_LONG)

    def read_message(self, heard, message, waiting):
        require_shape(as_in_sdk(message), Message, "message")
        require_shape(message.get("images", []), list[bytes], "message.images")
        role, text = message["role"], message.get("content")
        require(role in ("system", "user", "assistant", "tool"), "no template shows this role")
        if role == "tool":
            require(waiting, "a result answers no call")
            id, call = waiting.pop(0)
            is_paired = message.get("tool_name") == call.name
            is_paired &= message.get("tool_call_id", id) == id
            require(is_paired, "a result must name its call, and keep the order of the calls")
            heard.parts.append(("result", call, text))
            return
        require(not waiting, "a call has no result")
        heard.seals += [message["thinking"]] if message.get("thinking") else []
        heard.parts += [("image", each) for each in message.get("images", ())]
        if role == "system":
            heard.system += text
        elif text:
            heard.parts.append((role, text))
        for each in calls_of(message):
            call = Call(each["function"]["name"], each["function"]["arguments"])
            waiting.append((each.get("id"), call))
            heard.parts.append(call)

    def events(self, say, heard):
        def line(done=False, **fields):
            head = {"model": heard.model, "created_at": "2026-01-01T00:00:00Z", "done": done}
            return {**head, "message": {"role": "assistant", "content": "", **fields}}

        calls = 0
        for part, is_cut in say:
            if isinstance(part, Thought):
                self.seals |= {part.text: (heard.model, None)} if part.text else {}
                yield from (line(thinking=half) for half in halves(part.text))
            elif not isinstance(part, Call):
                yield from (line(content=half) for half in halves(part))
            elif not is_cut:
                function = {"index": calls, "name": part.name, "arguments": part.arguments}
                yield line(tool_calls=[{"id": new_id("call_"), "function": function}])
                calls += 1
        if say.end is End.ERROR:
            yield {"error": self.failure}
        if say.finishes:
            reason = "length" if say.end is End.CUT else "stop"
            counts = {"prompt_eval_count": INPUT, "eval_count": OUTPUT}
            yield {**line(done=True), "done_reason": reason, **counts}
