"""The adapter, against the shapes that compatible servers really send."""

import json
import socket

import pytest

from hi.config.model import Model
from hi.config.schema import Config, RetrySettings
from hi.llm.connect import open_provider
from hi.llm.errors import ErrorKind, ProviderError, Unreachable
from hi.llm.messages import Message, Reasoning, Request, Text, Usage
from hi.llm.provider import ModelInfo, Notice, TextDelta
from tests.agent.server import Response, as_json, chunk, ending, refuse, say, stream
from tests.agent.server import fragment as part

KEY = "sk-not-a-real-key"
REQUEST = Request("system", (Message.user("hello"),))
A, B = '{"path": "a"}', '{"path": "b"}'


@pytest.fixture
async def chat(server):
    config = Config(retry=RetrySettings(enabled=False))
    async with open_provider(Model("m", server.url, api_key=KEY), config, {}) as provider:
        yield provider


@pytest.fixture
async def ask(server, chat, events):
    async def ask(response):
        server.will(response)
        return await chat.complete(REQUEST, events.append)

    return ask


async def test_text_reasoning_and_usage_are_read(ask, server, events):
    reply = await ask(
        stream(
            chunk(reasoning_content="hm"), chunk(content="a"), chunk(content="b"), *ending("stop")
        )
    )
    assert reply.message.parts == (Reasoning("hm", {"field": "reasoning_content"}), Text("ab"))
    assert events[1:] == [TextDelta("a"), TextDelta("b")]
    assert reply.usage == Usage(input=100, output=10, cached=40)
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert server.requests[0] == {
        "model": "m",
        "messages": [{"role": "system", "content": "system"}, {"role": "user", "content": "hello"}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


TWO_CALLS = {
    "interleaved by index": [
        part("read", "", index=0, id="1"),
        part("read", "", index=1, id="2"),
        part(None, A[:5], index=0),
        part(None, B[:5], index=1),
        part(None, A[5:], index=0),
        part(None, B[5:], index=1),
    ],
    "interleaved at index 0": [
        part("read", A[:5], index=0, id="1"),
        part("read", B[:5], index=0, id="2"),
        part(None, A[5:], index=0, id="1"),
        part(None, B[5:], index=0, id="2"),
    ],
    "one after the other at index 0": [
        part("read", "", index=0, id="1"),
        part(None, A, index=0),
        part("read", "", index=0, id="2"),
        part(None, B, index=0),
    ],
    "no index": [part("read", A[:5], id="1"), part(None, A[5:]), part("read", B, id="2")],
    "no id": [part("read", A[:5], index=0), part("read", B, index=1), part(None, A[5:], index=0)],
    "neither": [part("read", A[:5]), part(None, A[5:]), part("read", B)],
    "one id for both": [part("read", A, index=0, id="1"), part("read", B, index=1, id="1")],
    "a new id on each fragment": [
        part("read", A[:5], index=0, id="1"),
        part("", A[5:], index=0, id="2"),
        part("read", B, index=1, id="3"),
    ],
    "the name on each fragment": [
        part("read", A[:5], index=0, id="1"),
        part("read", A[5:], index=0, id="1"),
        part("read", B, index=1, id="2"),
    ],
    "objects": [part("read", json.loads(A), index=0), part("read", json.loads(B), index=0)],
}


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
@pytest.mark.parametrize("shape", TWO_CALLS)
async def test_two_calls_come_out_as_two(ask, shape, finish):
    first, second = (await ask(stream(*TWO_CALLS[shape], *ending(finish)))).message.calls
    assert (first.name, first.arguments) == ("read", {"path": "a"})
    assert (second.name, second.arguments) == ("read", {"path": "b"})
    assert "" != first.id != second.id != ""


async def test_empty_arguments_mean_none(ask):
    reply = await ask(stream(part("a", "", index=0), part("b", index=0), *ending("stop")))
    calls = [(call.name, call.arguments, call.defect) for call in reply.message.calls]
    assert calls == [("a", {}, None), ("b", {}, None)]


@pytest.mark.parametrize(
    ("arguments", "finish"),
    [
        ('{"content": "cu', "length"),
        ('{"content": "cu', "tool_calls"),
        ("", "length"),
        ("[]", "stop"),
    ],
)
async def test_broken_arguments_are_marked_and_not_patched(ask, arguments, finish):
    (call,) = (await ask(stream(part("write", arguments, index=0), *ending(finish)))).message.calls
    assert call.defect and call.arguments == {}


async def test_text_survives_a_stream_sent_a_byte_at_a_time(ask):
    text = "雪🙂\u2028\x85end"
    data = f": hi\r\ndata: {json.dumps(chunk('stop', content=text), ensure_ascii=False)}\r\n\r\n"
    assert (await ask(Response([bytes([byte]) for byte in data.encode()]))).message.text == text


async def test_a_split_surrogate_pair_is_joined_and_a_lone_half_replaced(ask):
    assert (await ask(say("\ud83d", "\ude42 \ud83d", "!"))).message.text == "🙂 \ufffd!"
    halves = part("write", '{"a": "\ud83d', index=0), part(None, '\ude42"}', index=0)
    assert (await ask(stream(*halves, *ending("stop")))).message.calls[0].arguments == {"a": "🙂"}


@pytest.mark.parametrize(
    "rest",
    [
        [],
        ["[DONE]"],
        [{"error": {"message": "overloaded"}}],
        [{"error": "overloaded"}, *ending("stop")],
        ending("error"),
        ["{not json"],
        [{"choices": 3}],
    ],
)
async def test_a_stream_that_breaks_off_is_a_failure_worth_retrying(ask, rest):
    with pytest.raises(ProviderError) as failure:
        await ask(stream(chunk(content="half"), *rest))
    assert failure.value.is_transient


@pytest.mark.parametrize(
    ("response", "kind", "words"),
    [
        (refuse(401, f"bad key {KEY}"), ErrorKind.AUTH, "bad key [hidden key]"),
        (refuse(429, "slow\ndown"), ErrorKind.RATE_LIMIT, "slow down"),
        (refuse(400, "no", code="context_length_exceeded"), ErrorKind.OVERFLOW, "400: no"),
        (refuse(400, "tools are not supported"), ErrorKind.UNSUPPORTED, "tools are not"),
        (refuse(500, "the upstream took too long"), ErrorKind.SERVER, "too long"),
        (refuse(400, "context length is " + "9" * 5000), ErrorKind.OVERFLOW, "999"),
        (Response([b"Bad Gateway"], 502, "text/plain"), ErrorKind.SERVER, "Bad Gateway"),
        (Response([b"<html>"], 200, "text/html"), ErrorKind.UNSUPPORTED, "base URL"),
        (as_json({"error": "no such route"}), ErrorKind.UNSUPPORTED, "no such route"),
        (as_json({"hello": "world"}), ErrorKind.UNSUPPORTED, "base URL"),
        (Response([], 307, headers={"Location": "/else"}), ErrorKind.UNSUPPORTED, "to /else"),
        (refuse(400, "failed", metadata={"raw": "why"}), ErrorKind.UNSUPPORTED, "failed: why"),
    ],
)
async def test_a_refusal_has_a_kind_and_the_servers_words(ask, response, kind, words):
    with pytest.raises(ProviderError) as failure:
        await ask(response)
    assert failure.value.kind is kind
    assert words in str(failure.value) and KEY not in str(failure.value)


async def test_a_dead_endpoint_is_named_without_its_password():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        async with open_provider(
            Model("m", f"http://me:hunter2@{address}/v1"), Config(), {}
        ) as chat:
            with pytest.raises(Unreachable, match=f"reach {address}: Connection refused"):
                await chat.complete(REQUEST, print)


@pytest.mark.parametrize(
    ("page", "info"),
    [
        (
            {"data": [{"id": "x", "meta": {"n_params": 5, "tools": False}}]},
            ModelInfo("m", 5, None, False),
        ),
        ({"data": [{"id": "x"}, {"id": "m", "meta": {"n_ctx": 9}}]}, ModelInfo("m", context=9)),
        ({"data": [{"id": "x", "meta": {"n_params": 5}}, {"id": "y"}]}, ModelInfo("m")),
        ({"data": [{"id": "m", "meta": {"n_params": "many"}}]}, ModelInfo("m")),
        ({"data": [{"id": "m", "max_model_len": 7}]}, ModelInfo("m", context=7)),
        ({"data": None}, ModelInfo("m")),
        ([], ModelInfo("m")),
        (None, ModelInfo("m")),
    ],
)
async def test_the_model_list_is_read_for_what_it_states(chat, server, page, info):
    server.pages["/v1/models"] = page
    assert await chat.describe() == info


@pytest.mark.parametrize("size", [1, 3, 100])
async def test_reasoning_in_tags_is_no_part_of_the_answer_and_goes_back(ask, chat, server, size):
    text = "<think>is 1 < 2?</think>Yes, <think> and all."
    reply = await ask(say(*(text[at : at + size] for at in range(0, len(text), size))))
    assert reply.message.text == "Yes, <think> and all."
    server.will(say("ok"))
    await chat.complete(Request("", (*REQUEST.messages, reply.message, Message.user("?"))), print)
    assert server.requests[-1]["messages"][1]["content"] == text


@pytest.mark.parametrize("text", ["<", "<thin", " <b>bold</b>", "\n"])
async def test_text_that_only_begins_like_a_tag_is_kept(ask, text):
    assert (await ask(say(*text))).message.parts == (Text(text),)


async def test_a_server_that_does_not_stream_is_understood(ask):
    message = {"role": "assistant", "content": "Whole."}
    reply = await ask(as_json({"choices": [{"message": message, "finish_reason": "stop"}]}))
    assert reply.message.text == "Whole."


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cost": float("inf"), "prompt_tokens": 10**400}, Usage(10**9)),
        ({"cost": 0.5}, Usage(cost=0.5)),
        (
            {"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            Usage(cost=3),
        ),
        ({"cost": "free", "prompt_tokens": None}, Usage()),
        ({"prompt_tokens": 9, "prompt_cache_hit_tokens": 4}, Usage(9, cached=4)),
        ({"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 30}, Usage(9, 21)),
    ],
)
async def test_usage_is_read_in_each_servers_terms(ask, usage, expected):
    assert (await ask(stream(chunk("stop"), {"choices": [], "usage": usage}))).usage == expected


@pytest.mark.parametrize(("counted", "is_cut"), [(4096, True), (9000, False), (0, False)])
async def test_a_prompt_that_the_server_cut_is_noticed(chat, server, events, counted, is_cut):
    server.will(stream(chunk("stop"), {"choices": [], "usage": {"prompt_tokens": counted}}))
    await chat.complete(Request("", (Message.user("some word " * 4500),)), events.append)
    assert any(isinstance(e, Notice) and "raise its context" in e.text for e in events) == is_cut
