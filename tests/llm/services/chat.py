"""Chat Completions as OpenAI defines it, and three vendors' ways to carry reasoning in it."""

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from tests.llm.services.base import (
    CACHED,
    INPUT,
    OUTPUT,
    REASONING,
    WRITTEN,
    Call,
    End,
    Thought,
    argument_pieces,
    decline_if,
    halves,
    new_id,
    parse_arguments,
    require,
    require_shape,
)
from tests.llm.services.gemini import MISSING_SIGNATURE, PLACEHOLDERS
from tests.llm.services.openai import OpenAI, image_data, unsupported
from tests.llm.services.shapes import without

USAGE = {
    "prompt_tokens": INPUT,
    "completion_tokens": OUTPUT,
    "total_tokens": INPUT + OUTPUT,
    "prompt_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
    "completion_tokens_details": {"reasoning_tokens": REASONING},
}


def content_of(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Chat(OpenAI):
    """OpenAI's own, which neither shows reasoning nor takes any back."""

    wire = "openai"
    path = "/v1/chat/completions"
    extensions = ()
    """Keys that this vendor adds to the assistant's messages and calls."""
    refused_limit = None
    """Either name of the limit on output, if the model takes only the other."""

    def standard(self, message):
        if message.get("role") != "assistant":
            return message
        message = without(message, *self.extensions)
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [without(call, *self.extensions) for call in calls]
        return message

    def read(self, heard):
        body = heard.body
        messages = [self.standard(each) for each in body.get("messages", ())]
        require_shape({**body, "messages": messages}, CompletionCreateParamsStreaming)
        require(messages, "Invalid 'messages': empty array")
        waiting = {}
        for message in body["messages"]:
            self.read_message(heard, message, waiting)
        require(not waiting, "'tool_calls' must be followed by tool messages")
        heard.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        heard.effort = body.get("reasoning_effort")
        heard.max_tokens = body.get("max_completion_tokens") or body.get("max_tokens")
        limits = {"max_tokens", "max_completion_tokens"}
        require(not limits <= body.keys(), "Setting both limits at the same time is not supported")
        if self.refused_limit in body:
            (other,) = limits - {self.refused_limit}
            message = f"{unsupported(self.refused_limit)} Use '{other}' instead."
            decline_if(True, message, param=self.refused_limit, code="unsupported_parameter")
        self.check_settings(heard, "reasoning_effort")

    def read_message(self, heard, message, waiting):
        role, content = message["role"], content_of(message)
        if role == "tool":
            call = waiting.pop(message["tool_call_id"], None)
            require(call, "role 'tool' must be a response to a preceding 'tool_calls'")
            heard.parts.append(("result", call, "".join(each["text"] for each in content)))
            return
        require(not waiting, "'tool_calls' must be followed by tool messages")
        require(content or message.get("tool_calls"), "a message needs content or tool calls")
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array")
        if role == "assistant":
            self.read_reasoning(heard, message)
        for part in content:
            if part["type"] == "image_url":
                heard.parts.append(("image", image_data(part["image_url"]["url"])))
            elif role in ("system", "developer"):
                heard.system += part["text"]
            else:
                heard.parts.append((role, part["text"]))
        for each in message.get("tool_calls", ()):
            id, function = each["id"], each["function"]
            require(0 < len(id) <= 40, "Invalid 'tool_calls[].id': expected 1 to 40 characters")
            require(id not in waiting, "Duplicate value for 'tool_call_id'")
            waiting[id] = Call(function["name"], parse_arguments(function["arguments"]))
            heard.parts.append(waiting[id])

    def read_reasoning(self, heard, message):
        pass

    def think(self, heard, thought, index, is_cut):
        return []

    def call_fields(self, heard, call, index):
        return {}

    def deltas(self, say, heard):
        yield {"role": "assistant", "content": ""}
        calls = 0
        for number, (part, is_cut) in enumerate(say):
            if isinstance(part, Thought):
                yield from self.think(heard, part, number, is_cut)
            elif isinstance(part, Call):
                function = {"name": part.name, "arguments": ""}
                head = {"id": new_id("call_"), "type": "function", "function": function}
                rest = [{"function": {"arguments": each}} for each in argument_pieces(part, is_cut)]
                for each in [head | self.call_fields(heard, part, calls), *rest]:
                    yield {"tool_calls": [{"index": calls, **each}]}
                calls += 1
            else:
                yield from ({"content": half} for half in halves(part))

    def events(self, say, heard):
        head = {"id": new_id("chatcmpl-"), "object": "chat.completion.chunk", "created": 1}
        head["model"] = heard.model
        for delta in self.deltas(say, heard):
            yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        if say.end is End.ERROR:
            yield {"error": {"message": self.failure, "type": "server_error", "code": None}}
        if say.finishes:
            finish = "length" if say.end is End.CUT else "tool_calls" if say.has_calls else "stop"
            yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
            if (heard.body.get("stream_options") or {}).get("include_usage"):
                yield {**head, "choices": [], "usage": USAGE}
            yield "[DONE]"


class OpenRouter(Chat):
    """A block of reasoning comes in fragments that share an index, and its signature comes last."""

    extensions = ("reasoning", "reasoning_details")

    def think(self, heard, thought, index, is_cut):
        detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": index}
        if thought.redacted:
            detail |= {"type": "reasoning.encrypted", "data": self.sign(heard, None)}
            yield {"reasoning_details": [detail]}
            return
        for half in halves(thought.text):
            yield {"reasoning": half, "reasoning_details": [{**detail, "text": half}]}
        if not is_cut:
            yield {"reasoning_details": [{**detail, "signature": self.sign(heard, thought.text)}]}

    def read_reasoning(self, heard, message):
        for each in message.get("reasoning_details", ()):
            if each["type"] == "reasoning.encrypted":
                self.verify(heard, each["data"], None, "Invalid `data` in `redacted_thinking`")
            else:
                seal, text = each.get("signature"), each.get("text") or ""
                self.verify(heard, seal, text, "Invalid `signature` in `thinking` block")


class DeepSeek(Chat):
    """Reasoning is unsigned, but must come back with the calls that it led to, even if empty."""

    extensions = ("reasoning_content",)

    def __init__(self, **traits):
        super().__init__(**traits)
        self.own_calls = {}

    def think(self, heard, thought, index, is_cut):
        return [{"reasoning_content": half} for half in halves(thought.text) or [""]]

    def deltas(self, say, heard):
        thoughts = [part.text for part in say.parts if isinstance(part, Thought)]
        for delta in super().deltas(say, heard):
            for call in delta.get("tool_calls", ()):
                if thoughts and "id" in call:
                    self.own_calls[call["id"]] = "".join(thoughts)
                    self.seals["".join(thoughts)] = heard.model, None
            yield delta

    def read_reasoning(self, heard, message):
        text = message.get("reasoning_content")
        require(
            all(self.own_calls.get(each["id"], text) == text for each in calls_of(message)),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
        heard.seals += [] if text is None else [text]


class GeminiChat(Chat):
    """Google's compatible endpoint, which signs the first call of a reply."""

    model = "gemini-3-flash"
    extensions = ("extra_content",)

    def call_fields(self, heard, call, index):
        if index:
            return {}
        return {"extra_content": {"google": {"thought_signature": self.sign(heard, call)}}}

    def read_reasoning(self, heard, message):
        for index, each in enumerate(calls_of(message)):
            seal = each.get("extra_content", {}).get("google", {}).get("thought_signature")
            call = Call(each["function"]["name"], parse_arguments(each["function"]["arguments"]))
            # Only a refusal tells a client that another model's calls need a placeholder here.
            is_own = (heard.model, call) in self.seals.values()
            require(seal or index, MISSING_SIGNATURE, is_fault=is_own)
            if seal and seal not in PLACEHOLDERS:
                self.verify(heard, seal, call, "Corrupted thought signature.")


def calls_of(message):
    return message.get("tool_calls", ())
