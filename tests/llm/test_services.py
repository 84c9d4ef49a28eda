"""The vendors' SDKs can talk to the services, and bad requests are refused."""

import json
from copy import deepcopy
from functools import reduce
from operator import getitem

import anthropic
import httpx
import ollama
import openai
import pytest
from anthropic.types import RawMessageStreamEvent
from google import genai
from google.genai import errors, types
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent

from tests.llm.services import (
    Anthropic,
    Chat,
    DeepSeek,
    Gemini,
    GeminiChat,
    Ollama,
    OpenRouter,
    Responses,
)
from tests.llm.services.base import KEY, Call, End, Heard, Say, Thought, Trouble
from tests.llm.services.shapes import misfits, without

CALLS = [Call("read", {"path": "雪"}), Call("read", {"path": "b"})]
PARTS = [Thought("Hmm."), "Looking.", *CALLS]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
FUNCTION = {"name": "read", "parameters": SCHEMA}
HI = {"role": "user", "content": "Hi"}


class ChatSdk:
    """`step` reads a reply, and returns its parts and the history that goes on from it."""

    def __init__(self, service, http):
        self.model = service.model
        self.client = openai.OpenAI(
            base_url=service.url, api_key=KEY, max_retries=0, http_client=http(openai)
        )

    def names(self):
        return [each.id for each in self.client.models.list()]

    def step(self, history=(HI,)):
        tools = [{"type": "function", "function": FUNCTION}]
        completions = self.client.chat.completions
        with completions.stream(model=self.model, messages=history, tools=tools) as stream:
            said = stream.get_final_completion().choices[0].message
        calls = [
            {"id": each.id, "type": "function", "function": {"name": name, "arguments": arguments}}
            | without(each.model_extra, "index")
            for each in said.tool_calls
            for name, arguments in [(each.function.name, each.function.arguments)]
        ]
        back = {"role": "assistant", "content": said.content, "tool_calls": calls}
        back |= said.model_extra
        if details := back.get("reasoning_details"):
            details[0] |= {"type": "reasoning.text", "format": "anthropic-claude-v1"}
        results = [{"role": "tool", "tool_call_id": each["id"], "content": "ok"} for each in calls]
        thought = back.get("reasoning") or back.get("reasoning_content")
        functions = [each["function"] for each in calls]
        parts = [said.content, *(Call(x["name"], json.loads(x["arguments"])) for x in functions)]
        return [Thought(thought)] * bool(thought) + parts, [*history, back, *results]


class ResponsesSdk(ChatSdk):
    def step(self, history=(HI,)):
        tools = [{"type": "function", **FUNCTION, "strict": False}]
        with self.client.responses.create(
            model=self.model, input=history, tools=tools, store=False, stream=True
        ) as stream:
            *_, last = stream
        thought, message, *calls = output = last.response.output
        parts = [Thought(thought.summary[0].text), message.content[0].text]
        parts += [Call(each.name, json.loads(each.arguments)) for each in calls]
        result = {"type": "function_call_output", "output": "ok"}
        return parts, [*history, *output, *({**result, "call_id": x.call_id} for x in calls)]


class AnthropicSdk(ChatSdk):
    def __init__(self, service, http):
        self.model = service.model
        self.client = anthropic.Anthropic(
            base_url=service.origin, api_key=KEY, max_retries=0, http_client=http(anthropic)
        )

    def step(self, history=(HI,)):
        tools = [{"name": "read", "input_schema": SCHEMA}]
        with self.client.messages.stream(
            model=self.model, messages=history, tools=tools, max_tokens=2000
        ) as stream:
            thought, text, *calls = blocks = stream.get_final_message().content
        parts = [Thought(thought.thinking), text.text, *(Call(x.name, x.input) for x in calls)]
        results = [{"type": "tool_result", "tool_use_id": x.id, "content": "ok"} for x in calls]
        back = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
        return parts, [*history, *back]


class GeminiSdk:
    def __init__(self, service, http):
        self.model = service.model
        options = {"base_url": service.origin, "api_version": "v1beta", "httpx_client": http(None)}
        self.client = genai.Client(api_key=KEY, vertexai=False, http_options=options)

    def names(self):
        chatting = [
            x for x in self.client.models.list() if "generateContent" in x.supported_actions
        ]
        return [each.name.removeprefix("models/") for each in chatting]

    def step(self, history=("Hi",)):
        config = {"tools": [{"function_declarations": [FUNCTION]}]}
        stream = self.client.models.generate_content_stream(
            model=self.model, contents=list(history), config=config
        )
        said = [part for chunk in stream for part in chunk.parts if part.text != ""]
        calls = [part.function_call for part in said if part.function_call]
        thought = "".join(part.text for part in said if part.thought)
        text = "".join(part.text for part in said if part.text and not part.thought)
        results = [{"id": x.id, "name": x.name, "response": {"output": "ok"}} for x in calls]
        results = [types.Part(function_response=each) for each in results]
        back = [types.ModelContent(said), types.UserContent(results)]
        parts = [Thought(thought), text, *(Call(each.name, each.args) for each in calls)]
        return parts, [*history, *back]


class OllamaSdk:
    def __init__(self, service, http):
        self.model = service.model
        headers = {"Authorization": f"Bearer {KEY}"}
        self.client = ollama.Client(service.url, headers=headers, trust_env=False, verify=False)

    def names(self):
        assert "tools" in self.client.show(self.model).capabilities
        return [each.model for each in self.client.list().models]

    def step(self, history=(HI,)):
        tools = [{"type": "function", "function": FUNCTION}]
        said = [x.message for x in self.client.chat(self.model, history, tools=tools, stream=True)]
        thought = "".join(each.thinking or "" for each in said)
        text = "".join(each.content for each in said)
        calls = [call for each in said for call in each.tool_calls or ()]
        back = {"role": "assistant", "content": text, "thinking": thought, "tool_calls": calls}
        results = [{"role": "tool", "tool_name": "read", "content": "ok"}] * len(calls)
        parts = [Thought(thought), text, *(Call(**dict(each.function)) for each in calls)]
        return parts, [*history, back, *results]


SDKS = {
    **dict.fromkeys([Chat, OpenRouter, DeepSeek, GeminiChat], ChatSdk),
    Responses: ResponsesSdk,
    Anthropic: AnthropicSdk,
    Gemini: GeminiSdk,
    Ollama: OllamaSdk,
}
SDK_ERRORS = (openai.APIError, anthropic.APIError, errors.APIError, ollama.ResponseError)


@pytest.fixture(scope="module")
def http():
    """One client for each SDK, which no proxy in the environment can lead off loopback."""
    options = {"trust_env": False, "verify": False}
    clients = {sdk: sdk.DefaultHttpxClient(**options) for sdk in (openai, anthropic)}
    clients[None] = httpx.Client(**options)
    yield clients.get
    for client in clients.values():
        client.close()


def round_trip(service, http):
    """Has the SDK read a reply and answer its calls. Returns what it read."""
    service.will(Say(*PARTS), Say(*PARTS))
    sdk = SDKS[type(service)](service, http)
    parts, history = sdk.step()
    sdk.step(history)
    return parts


@pytest.mark.parametrize("kind", SDKS)
def test_the_sdk_reads_a_reply_and_sends_it_back(start, http, kind):
    service = start(kind)
    assert round_trip(service, http) == (PARTS[1:] if kind in (Chat, GeminiChat) else PARTS)
    assert service.last.parts[-4:] == [*CALLS, *(("result", call, "ok") for call in CALLS)]
    assert service.last.seals == list(service.seals)[:1]


def test_the_sdk_reads_every_page_of_models(service, http):
    service.models = list("abcde")
    assert SDKS[type(service)](service, http).names() == service.models


def test_the_sdk_reads_each_refusal(service, http):
    sdk = SDKS[type(service)](service, http)
    for trouble in Trouble:
        service.will(trouble)
        status, message, _ = service.troubles[trouble]
        with pytest.raises(SDK_ERRORS) as caught:
            sdk.step()
        assert (getattr(caught.value, "status_code", None) or caught.value.code) == status
        assert message[:12] in str(caught.value)


@pytest.mark.parametrize("kind", [Chat, Anthropic, Gemini, Ollama])
def test_the_sdk_raises_at_an_error_event(start, http, kind):
    service = start(kind)
    service.will(Say("Look", end=End.ERROR))
    with pytest.raises(SDK_ERRORS, match=service.failure):
        SDKS[kind](service, http).step()


@pytest.mark.parametrize("end", [End.DONE, End.CUT])
@pytest.mark.parametrize(
    ("kind", "event_type"),
    [
        (Chat, ChatCompletionChunk),
        (Responses, ResponseStreamEvent),
        (Anthropic, RawMessageStreamEvent),
        (Gemini, types.GenerateContentResponse),
        (Ollama, ollama.ChatResponse),
    ],
    ids=lambda each: getattr(each, "wire", ""),
)
def test_every_event_has_a_type_of_the_sdk(kind, event_type, end):
    heard = Heard("", {"stream_options": {"include_usage": True}}, kind.model)
    for event in kind().events(Say(Thought("", redacted=True), *PARTS, end=end), heard):
        for call in event["message"].get("tool_calls", ()) if kind is Ollama else ():
            del call["id"], call["function"]["index"]  # The server is ahead of its SDK.
        assert event in ("[DONE]", {"type": "ping"}) or misfits(event, event_type) == []


GONE = object()
PARAMETERS = "tools.0.functionDeclarations.0.parameters"
MARKED = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
# Each row spoils the request with which the SDK answered the calls: where, with what, and a few
# words of the refusal. A function maps the old value to the new.
SPOILED = {
    Chat: [
        ("surprise", 1, "Extra inputs"),
        ("messages.1.reasoning_content", "", "Extra inputs"),
        ("messages.1.tool_calls.0.function.arguments", {}, "not valid"),
        ("messages.1.tool_calls.0.function.arguments", '{"path": "a', "not a JSON object"),
        ("messages.1.tool_calls.0.id", "x" * 41, "1 to 40"),
        ("messages.1.tool_calls", lambda calls: [calls[0]] * 2, "Duplicate"),
        ("messages.1.tool_calls", [], "empty array"),
        ("messages.1", {"role": "assistant", "content": None}, "needs content"),
        ("messages.2.tool_call_id", "other", "preceding"),
        ("messages.3", GONE, "must be followed"),
        ("messages.2", HI, "must be followed"),
        ("messages.0.content", [{"type": "image_url", "image_url": {"url": "aGk="}}], "data URL"),
        ("reasoning_effort", "off", "not valid"),
        ("tools", [], "empty array"),
        ("tools.0.function.name", "a.b", "name"),
    ],
    OpenRouter: [
        ("messages.1.reasoning_details.0.text", "Hm", "Invalid `signature`"),
        ("messages.1.reasoning_details.0.signature", GONE, "Invalid `signature`"),
        ("model", "other", "Invalid `signature`"),
    ],
    DeepSeek: [("messages.1.reasoning_content", GONE, "must be passed back")],
    GeminiChat: [("messages.1.tool_calls.0.extra_content", GONE, "missing a thought_signature")],
    Responses: [
        ("max_tokens", 100, "Extra inputs"),
        ("max_output_tokens", 15, ">= 16"),
        ("model", "other", "could not be verified"),
        ("input.1.encrypted_content", GONE, "not persisted"),
        ("input.1.encrypted_content", "cGFydA==", "could not be verified"),
        ("input.1.status", None, "not valid"),
        ("input.1", GONE, "required 'reasoning' item"),
        ("input", lambda items: [*items[:2], HI], "required following item"),
        ("input", lambda items: [*items, items[2]], "Duplicate item"),
        ("input.2", {"role": "assistant", "content": [{"type": "input_text", "text": "a"}]}, "Inv"),
        ("input.3.id", "call_1", "begins with 'fc'"),
        ("input.3.call_id", "x" * 65, "1 to 64"),
        ("input.5.call_id", "other", "No tool call found"),
        ("input.6", GONE, "No tool output found"),
        ("tools.0.strict", GONE, "Field required"),
        ("tools.0.strict", True, "Invalid schema"),
    ],
    Anthropic: [
        ("max_tokens", GONE, "Field required"),
        ("model", "other", "Invalid `signature`"),
        ("system", [MARKED] * 5, "maximum of 4"),
        ("temperature", 0.5, "Extra inputs"),
        ("thinking", {"type": "enabled", "budget_tokens": 1023}, "1024"),
        ("thinking", {"type": "enabled", "budget_tokens": 2000}, "greater than `budget_tokens`"),
        ("output_config", {"effort": "minimal"}, "not valid"),
        ("messages.0.content", [], "non-empty"),
        ("messages.1.content.0.thinking", "Hm", "Invalid `signature`"),
        ("messages.1.content.0.cache_control", {"type": "ephemeral"}, "Extra inputs"),
        ("messages.1.content", lambda blocks: [blocks[0], *blocks], "original order"),
        ("messages.1.content", lambda blocks: blocks[:1], "final block"),
        ("messages.1.content.1.text", "\n", "non-whitespace"),
        ("messages.1.content.2.id", "functions.read:0", "pattern"),
        ("messages.1.content", lambda blocks: [*blocks, blocks[-1]], "unique"),
        ("messages.2.content", lambda blocks: [MARKED, *blocks], "immediately after"),
        ("messages.2.content.1", GONE, "without `tool_result`"),
        ("messages.2.content.0.tool_use_id", "other", "unexpected"),
        ("messages.2.content.0", lambda x: x | {"content": "", "is_error": True}, "be empty"),
        ("messages.2", GONE, "end with a user"),
        ("tools.0.input_schema", {}, "not object"),
    ],
    Gemini: [
        ("generationConfig.maxTokens", 1, "Extra inputs"),
        ("generationConfig.thinkingConfig", {"thinkingLevel": "max"}, "not valid"),
        ("generationConfig.thinkingConfig", {"thinkingLevel": "low", "thinkingBudget": 1}, "one"),
        ("contents.0.parts", [], "must not be empty"),
        ("contents.0.parts.0.text", "", "empty text"),
        ("contents.0", GONE, "after a user turn"),
        ("contents.1.role", "assistant", "valid role"),
        ("contents.1.parts.4.thoughtSignature", GONE, "missing a thought_signature"),
        ("contents.1.parts.4.thoughtSignature", "aGk=", "Corrupted"),
        ("contents.1.parts.4.functionCall.args", {"path": "b"}, "Corrupted"),
        ("contents.2.parts.1", GONE, "number of function response parts"),
        ("contents.2.parts.0.functionResponse.name", "other", "name of its call"),
        ("contents.2.parts.0.functionResponse.response", "ok", "not valid"),
        (f"{PARAMETERS}.$schema", "x", "Extra inputs"),
        (f"{PARAMETERS}.additionalProperties", False, "Unknown name"),
        (f"{PARAMETERS}.properties", {}, "non-empty"),
        (f"{PARAMETERS}.required", ["other"], "not defined"),
        (f"{PARAMETERS}.properties.path", {"$ref": "#"}, "Extra inputs"),
        (f"{PARAMETERS}.properties.path", {"type": "integer", "enum": ["1"]}, "STRING"),
        (f"{PARAMETERS}.properties.path.exclusiveMinimum", 0, "Extra inputs"),
        (f"{PARAMETERS}.properties.path.type", ["string", "null"], "not valid"),
        (f"{PARAMETERS}.properties.path.type", "array", "items"),
    ],
    Ollama: [
        ("num_ctx", 8192, "Extra inputs"),
        ("options", {"max_tokens": 1}, "Extra inputs"),
        ("think", "xhigh", "not valid"),
        ("messages.0.content", [MARKED], "not valid"),
        ("messages.0.content", "word " * 9000, "would be cut"),
        ("messages.0.images", ["data:image/png;base64,aGk="], "not valid"),
        ("messages.1.tool_calls.0.function.arguments", "{}", "not valid"),
        ("messages.2.tool_name", GONE, "name its call"),
        ("messages.3", GONE, "no result"),
        ("tools.0.function.parameters.properties.path", True, "cannot unmarshal"),
    ],
}


def spoil(body, where, value):
    body = deepcopy(body)
    *path, key = (int(each) if each.isdigit() else each for each in where.split("."))
    holder = reduce(getitem, path, body)
    if value is GONE:
        del holder[key]
    else:
        holder[key] = value(holder[key]) if callable(value) else value
    return body


@pytest.mark.parametrize("kind", SPOILED)
def test_a_spoiled_request_is_refused(start, http, kind):
    service = start(kind)
    round_trip(service, http)
    good, (target, headers) = service.last.body, service.visits[-1]
    headers = without({key.lower(): value for key, value in headers.items()}, "content-length")
    for where, value, words in SPOILED[kind]:
        body = spoil(good, where, value)
        answer = http(None).post(service.origin + target, json=body, headers=headers)
        assert answer.status_code == 400
        assert words in service.faults.pop(), where


def test_a_request_without_the_key_is_refused(service, http):
    answer = http(None).post(service.url, json={})
    assert answer.status_code == service.troubles[Trouble.BAD_KEY][0]
