"""Anthropic's Messages."""

import re
from itertools import groupby
from typing import ClassVar

from anthropic.types.message_create_params import MessageCreateParamsStreaming

from tests.llm.services.base import (
    CACHED,
    INPUT,
    KEY,
    OUTPUT,
    PAGE_SIZE,
    WINDOW,
    WRITTEN,
    Call,
    End,
    Service,
    Thought,
    Trouble,
    argument_pieces,
    as_json,
    decline_if,
    halves,
    new_id,
    require,
    require_shape,
)
from tests.llm.services.shapes import is_base64, without

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
USE_ADAPTIVE = (
    '"thinking.type.{}" is not supported for this model. Use "thinking.type.adaptive" and '
    '"output_config.effort" to control thinking behavior.'
)
VERSIONS = ("2023-06-01", "2026-10-21")
THINKING = ("thinking", "redacted_thinking")


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def breakpoints(body):
    """The blocks that are marked for the cache, in the order of the prompt."""
    blocks = [*body.get("tools", ()), *blocks_of(body.get("system", []))]
    blocks += [block for each in body["messages"] for block in blocks_of(each["content"])]
    return [block for block in [*blocks, body] if block.get("cache_control")]


class Anthropic(Service):
    wire = "anthropic"
    model = "claude-opus-4-6"
    key_headers = (("x-api-key", KEY), *Service.key_headers)
    failure = "Overloaded"
    thinking = ("adaptive", "enabled", "disabled")
    efforts = ("low", "medium", "high", "xhigh", "max")
    output_limit = 128000
    troubles: ClassVar = {
        Trouble.BAD_KEY: (401, "invalid x-api-key", {}),
        Trouble.NO_MODEL: (404, "model: claude-0", {}),
        Trouble.SPENT: (400, "Your credit balance is too low to access the Anthropic API.", {}),
        Trouble.RATE: (429, "Number of requests has exceeded your per-minute rate limit.", {}),
        Trouble.TOKEN_RATE: (
            429,
            "This request would exceed the rate limit for your organization of 30,000 input "
            "tokens per minute. Reduce the prompt length or the maximum tokens requested.",
            {},
        ),
        Trouble.OVERFLOW: (400, f"prompt is too long: 140000 tokens > {WINDOW} maximum", {}),
        Trouble.OVERLOADED: (529, "Overloaded", {}),
        Trouble.NO_TOOLS: (400, "This model does not support tool use.", {}),
    }

    def error(self, status, message, **fields):
        error = {"type": ERROR_TYPES.get(status, "api_error"), "message": message, **fields}
        return as_json({"type": "error", "error": error, "request_id": new_id("req_")}, status)

    def check_headers(self, method, headers):
        super().check_headers(method, headers)
        require(headers["anthropic-version"] in VERSIONS, "anthropic-version is required")

    def route(self, method, path, query, body):
        if (method, path) == ("POST", "/v1/messages"):
            return self.reply(path, body, body.get("model"))
        if (method, path) == ("GET", "/v1/models"):
            require(1 <= int(query.get("limit", 20)) <= 1000, "limit: must be from 1 to 1000")
            start = self.models.index(query["after_id"]) + 1 if "after_id" in query else 0
            names = self.models[start : start + PAGE_SIZE]
            page = {"first_id": names[0], "last_id": names[-1]}
            page["has_more"] = names[-1] != self.models[-1]
            return as_json({"data": [self.about(name) for name in names], **page})
        if (name := path.removeprefix("/v1/models/")) in self.models:
            return as_json(self.about(name))
        return None

    def about(self, name):
        fixed = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        limits = {"max_input_tokens": WINDOW, "max_tokens": self.output_limit}
        return {"id": name, "display_name": name.title(), **fixed, **limits}

    def read(self, heard):
        body = heard.body
        # The SDK's types are those of the newer version, which has dropped `temperature`.
        _, headers = self.visits[-1]
        older = ["temperature"] if headers["anthropic-version"] == VERSIONS[0] else []
        require_shape(without(body, *older), MessageCreateParamsStreaming)
        require(body["messages"], "messages: at least one message is required")
        require(len(breakpoints(body)) <= 4, "A maximum of 4 blocks with cache_control")
        heard.system = "".join(self.text_of(each) for each in blocks_of(body.get("system") or []))
        for tool in body.get("tools", ()):
            require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools: invalid name")
            require(tool["input_schema"].get("type") == "object", "input_schema.type: not object")
            heard.tools.append(tool["name"])
        turns = self.read_turns(heard)
        heard.max_tokens, heard.temperature = body["max_tokens"], body.get("temperature")
        heard.effort = body.get("output_config", {}).get("effort")
        heard.must_call = body.get("tool_choice", {}).get("type") in ("any", "tool")
        require(heard.tools or not heard.must_call, "tool_choice needs tools")
        decline_if(not 0 <= (heard.temperature or 0) <= 1, "temperature: range: 0..1")
        self.check_thinking(heard, body.get("thinking", {}), turns)
        self.check_model(heard)

    def text_of(self, block):
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        return block["text"]

    def read_turns(self, heard):
        messages = heard.body["messages"]
        require(all(each["content"] for each in messages), "messages must have non-empty content")
        turns = [
            (role, [block for each in run for block in blocks_of(each["content"])])
            for role, run in groupby(messages, lambda each: each["role"])
        ]
        require(turns[-1][0] == "user", "The conversation must end with a user message.")
        calls, waiting = set(), {}
        for role, blocks in turns:
            for block in blocks:
                is_due = waiting and role != "assistant"
                require(
                    not is_due or block["type"] == "tool_result",
                    "`tool_use` ids were found without `tool_result` blocks immediately after",
                )
                self.read_block(heard, role, block, calls, waiting)
            require(role == "assistant" or not waiting, "`tool_use` ids without `tool_result`")
            require(blocks[-1]["type"] != "thinking", "The final block cannot be `thinking`.")
        return turns

    def read_block(self, heard, role, block, calls, waiting):
        match role, block["type"]:
            case _, "text":
                heard.parts.append((role, self.text_of(block)))
            case "user", "image":
                require(is_base64(block["source"]["data"]), "image: invalid base64 data")
                heard.parts.append(("image", block["source"]["data"]))
            case "assistant", "thinking":
                message = "Invalid `signature` in `thinking` block"
                self.verify(heard, block["signature"], block["thinking"], message)
            case "assistant", "redacted_thinking":
                self.verify(heard, block["data"], None, "Invalid `data` in `redacted_thinking`")
            case "assistant", "tool_use":
                id = block["id"]
                require(re.fullmatch(r"[a-zA-Z0-9_-]+", id), "tool_use.id: should match pattern")
                require(id not in calls, "`tool_use` ids must be unique")
                calls.add(id)
                waiting[id] = Call(block["name"], block["input"])
                heard.parts.append(waiting[id])
            case "user", "tool_result":
                call = waiting.pop(block["tool_use_id"], None)
                require(call, "unexpected `tool_use_id` found in `tool_result` blocks")
                text = "".join(map(self.text_of, blocks_of(block.get("content") or [])))
                require(text or not block.get("is_error"), "content cannot be empty if `is_error`")
                heard.parts.append(("result", call, text))
            case _:
                require(False, f"`{block['type']}` blocks cannot be in `{role}` messages")

    def check_thinking(self, heard, thinking, turns):
        kind = thinking.get("type")
        if kind and kind not in self.thinking:
            decline_if(kind == "adaptive", "adaptive thinking is not supported on this model")
            decline_if(
                kind == "disabled" and "between_tools" in self.thinking,
                'To turn thinking off on this model, send "thinking": {"type": "between_tools"} '
                'instead of {"type": "disabled"}.',
            )
            decline_if(True, USE_ADAPTIVE.format(kind))
        decline_if(
            kind in ("enabled", "adaptive") and heard.temperature not in (None, 1),
            "`temperature` may only be set to 1 when thinking is enabled.",
        )
        if kind != "enabled":
            return
        budget = thinking["budget_tokens"]
        require(budget >= 1024, "budget_tokens: Input should be greater than or equal to 1024")
        require(budget < heard.max_tokens, "`max_tokens` must be greater than `budget_tokens`.")
        decline_if(heard.must_call, "Thinking may not be enabled when tool_choice forces tool use.")
        opening = None
        for role, blocks in reversed(turns):
            if role == "assistant":
                opening = blocks[0]["type"]
            elif blocks[0]["type"] != "tool_result":
                break
        decline_if(
            opening not in (None, *THINKING),
            f"messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found "
            f"`{opening}`. When `thinking` is enabled, a final `assistant` message must start "
            "with a thinking block. To avoid this requirement, disable `thinking`.",
        )

    def check_model(self, heard):
        decline_if(
            heard.max_tokens > self.output_limit,
            f"max_tokens: {heard.max_tokens} > {self.output_limit}, which is the maximum allowed "
            f"number of output tokens for {heard.model}",
        )
        decline_if(
            heard.temperature is not None and not self.takes_temperature,
            "`temperature` is deprecated for this model.",
        )
        decline_if(
            heard.must_call and not self.takes_forced_call,
            'tool_choice: type "tool" and "any" are not supported for this model.',
        )
        if heard.effort:
            decline_if(not self.efforts, "This model does not support the effort parameter.")
            decline_if(
                heard.effort not in self.efforts,
                f"This model does not support effort level '{heard.effort}'. "
                f"Supported levels: {', '.join(sorted(self.efforts))}.",
            )

    def block(self, heard, part, is_cut):
        """A block as it starts, and its deltas."""
        if isinstance(part, Call):
            start = {"type": "tool_use", "id": new_id("toolu_"), "name": part.name, "input": {}}
            pieces = ["", *(argument_pieces(part, is_cut) if part.arguments else ())]
            return start, [{"type": "input_json_delta", "partial_json": each} for each in pieces]
        if not isinstance(part, Thought):
            deltas = [{"type": "text_delta", "text": half} for half in halves(part)]
            return {"type": "text", "text": ""}, deltas
        if part.redacted:
            return {"type": "redacted_thinking", "data": self.sign(heard, None)}, []
        deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(part.text)]
        if not is_cut:
            deltas.append({"type": "signature_delta", "signature": self.sign(heard, part.text)})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas

    def events(self, say, heard):
        usage = {"cache_read_input_tokens": CACHED, "cache_creation_input_tokens": WRITTEN}
        usage |= {"input_tokens": INPUT - CACHED - WRITTEN, "output_tokens": 1}
        message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "content": []}
        yield {
            "type": "message_start",
            "message": {**message, "model": heard.model, "usage": usage},
        }
        yield {"type": "ping"}
        for index, (part, is_cut) in enumerate(say):
            start, deltas = self.block(heard, part, is_cut)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if say.end is End.ERROR:
            yield {"type": "error", "error": {"type": "overloaded_error", "message": self.failure}}
        if say.finishes:
            reason = "tool_use" if say.has_calls else "end_turn"
            delta = {"stop_reason": "max_tokens" if say.end is End.CUT else reason}
            # These counts are totals, and one that has not changed may be null.
            usage = {"input_tokens": None, "output_tokens": OUTPUT}
            yield {"type": "message_delta", "delta": delta, "usage": usage}
            yield {"type": "message_stop"}
