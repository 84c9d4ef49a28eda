"""What every adapter does, whichever protocol it speaks."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import product

import pytest

from hi.config.model import Compat, Effort, Prices
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.messages import Image, Message, Role, Text, ToolCall, ToolResult, Usage
from hi.llm.provider import ReasoningDelta, RetryScheduled, ShapeChanged, TextDelta
from tests.llm.services import (
    DIALECTS,
    PROTOCOLS,
    Anthropic,
    Chat,
    DeepSeek,
    Gemini,
    GeminiChat,
    Ollama,
    OpenRouter,
    Responses,
)
from tests.llm.services.base import INPUT, KEY, OUTPUT, WINDOW, Call, End, Say, Thought, Trouble
from tests.llm.services.client import HELLO, answered, connect

READ, LIST = Call("read", {"path": "a.py"}), Call("list", {"path": "src"})
THOUGHT = Thought("Private musing.")
STEP = Say(THOUGHT, "Looking.", READ, LIST)
STEP_ANSWERED = [
    ("user", "Hi"),
    ("assistant", "Looking."),
    *(READ, LIST),
    *(("result", call, "ok") for call in (READ, LIST)),
]
REASONERS = (*PROTOCOLS, DeepSeek, GeminiChat)
HAVE_FUSSY_MODELS = (Chat, Responses, Anthropic)


def served_by(*kinds):
    """Runs a test on these services, instead of on one for each protocol."""
    return pytest.mark.parametrize("service", kinds, indirect=True)


def calls_in(reply):
    return [Call(each.name, each.arguments) for each in reply.message.calls if not each.defect]


def calling(*ids):
    return Message(Role.ASSISTANT, tuple(ToolCall(id, READ.name, READ.arguments) for id in ids))


def results(*parts):
    return Message(Role.USER, parts)


# Requests and replies


async def test_text_streams_and_comes_back_whole(service):
    service.will(Say(THOUGHT, "Hello there."))
    async with connect(service) as client:
        reply = await client.ask()
    assert (reply.message.role, reply.message.text) == (Role.ASSISTANT, "Hello there.")
    assert [each.text for each in client.seen(TextDelta)] == ["Hello ", "there."]
    assert "".join(each.text for each in reply.message.reasoning) == THOUGHT.text
    assert client.streamed(ReasoningDelta).strip() == THOUGHT.text
    assert not reply.is_cut


async def test_the_request_arrives_as_it_was_made(service):
    service.will("ok")
    async with connect(service) as client:
        await client.ask(temperature=0.0, max_tokens=500)
    heard = service.last
    assert (heard.model, heard.system, heard.parts) == (
        service.model,
        "Be brief.",
        [("user", "Hi")],
    )
    assert (heard.tools, heard.must_call, heard.effort) == (["read", "list"], False, None)
    assert (heard.temperature, heard.max_tokens) == (0.0, 500)


async def test_a_request_needs_no_system_prompt_and_no_tools(service):
    service.will("ok")
    async with connect(service, max_tokens=700) as client:
        await client.ask(system="", tools=())
    assert (service.last.system, service.last.tools, service.last.max_tokens) == ("", [], 700)


async def test_usage_counts_every_token_once(service):
    service.will("ok")
    async with connect(service) as client:
        reply = await client.ask()
    assert replace(reply.usage, cost=None) == Usage(INPUT, OUTPUT, service.cached, service.written)


async def test_each_kind_of_token_has_its_own_price(service):
    service.will("ok")
    prices = Prices(input=3, output=15, cached=0.3, cache_write=4)
    async with connect(service, prices=prices) as client:
        reply = await client.ask()
    fresh = INPUT - service.cached - service.written
    total = fresh * 3 + OUTPUT * 15 + service.cached * 0.3 + service.written * 4
    assert reply.usage.cost == pytest.approx(total / 1e6)


async def test_images_go_with_their_text(service):
    images = Image("image/png", b"\x89PNG\xfb\xff\xfe"), Image("image/jpeg", b"\xff\xd8\xff")
    service.will("ok")
    async with connect(service) as client:
        await client.ask(Message.user("Compare", *images))
    expected = [*(("image", image.base64) for image in images), ("user", "Compare")]
    assert sorted(service.last.parts) == sorted(expected)


async def test_a_stream_that_comes_a_byte_at_a_time_is_intact(service):
    text = "雪🙂 a\u2028b\u0085c\x0bd\r\n\ndata: e "
    call = Call("read", {"path": text})
    service.will(Say(text, call, trickle=True))
    async with connect(service) as client:
        reply = await client.ask()
    assert (reply.message.text, client.streamed(TextDelta), calls_in(reply)) == (text, text, [call])


async def test_a_reply_that_the_limit_ends_is_marked_as_cut(service):
    service.will(Say("Once upon", end=End.CUT))
    async with connect(service) as client:
        reply = await client.ask()
    assert (reply.message.text, reply.is_cut, reply.usage.output) == ("Once upon", True, OUTPUT)


@pytest.mark.parametrize("parts", [(), ("\n\n",), (THOUGHT,), ("\n\n", READ)], ids=repr)
async def test_a_reply_with_nothing_to_say_leaves_the_history_valid(service, parts):
    service.will(Say(*parts), "ok")
    async with connect(service) as client:
        await client.ask(*answered(await client.ask()))


async def test_an_empty_message_in_the_history_is_harmless(service):
    service.will("ok")
    async with connect(service) as client:
        await client.ask(HELLO, Message(Role.ASSISTANT, (Text(""),)), Message.user("Well?"))
    assert "Well?" in service.last.parts[-1][1]


# Tools


async def test_parallel_calls_get_their_own_results(service):
    calls = [READ, Call("read", {"path": "b.py"}), Call("list", {})]
    service.will(Say(*calls), "ok")
    async with connect(service) as client:
        reply = await client.ask()
        first, second, third = (call.id for call in reply.message.calls)
        failed = ToolResult(second, "no such file", is_error=True)
        shuffled = results(failed, ToolResult(third, "3"), ToolResult(first, "1"))
        await client.ask(HELLO, reply.message, shuffled)
    assert (calls_in(reply), reply.is_cut) == (calls, False)
    heard = service.last.parts[-3:]
    for call, text in zip(calls, ["1", "no such file", "3"], strict=True):
        assert any(answers == call and text in said for _, answers, said in heard)


@pytest.mark.parametrize("is_error", [False, True])
async def test_a_result_may_be_empty(service, is_error):
    service.will("ok")
    async with connect(service) as client:
        await client.ask(HELLO, calling("a"), results(ToolResult("a", "", is_error)))


async def test_words_that_come_with_results_follow_them(service):
    service.will("ok")
    async with connect(service) as client:
        await client.ask(HELLO, calling("a"), results(Text("Stop"), ToolResult("a", "1")))
    assert service.last.parts[-2:] == [("result", READ, "1"), ("user", "Stop")]


async def test_an_unanswered_call_is_said_to_be_interrupted(service):
    service.will("ok")
    async with connect(service) as client:
        history = HELLO, calling("a", "b"), results(ToolResult("b", "2"))
        await client.ask(*history, calling("c"), Message.user("Stop"))
    texts = [part[2] for part in service.last.parts if part != READ and part[0] == "result"]
    assert sorted("interrupted" in text.lower() for text in texts) == [False, True, True]


async def test_foreign_call_ids_are_made_acceptable_and_stay_the_same(service):
    ids = "functions.read:0", "functions_read_0", "x" * 80 + "1", "x" * 80 + "2", "雪"
    step = calling(*ids), results(*(ToolResult(id, id) for id in ids))
    service.will("ok", "ok")
    async with connect(service) as client:
        await client.ask(HELLO, *step, *step)
        await client.ask(HELLO, *step, *step)
    assert service.last.parts[-5:] == [("result", READ, id) for id in ids]
    assert service.requests[0].body == service.requests[1].body


async def test_a_call_that_is_cut_cannot_run_and_leaves_the_history_valid(service):
    service.will(Say("Looking.", READ, LIST, end=End.CUT), "ok")
    async with connect(service) as client:
        reply = await client.ask()
        await client.ask(*answered(reply))
    assert (calls_in(reply), reply.is_cut) == ([READ], True)
    # Gemini and Ollama send a call whole or not at all.
    defects = [call.arguments for call in reply.message.calls if call.defect]
    assert defects == ([] if isinstance(service, Gemini | Ollama) else [{}])


async def test_a_call_can_be_insisted_on(service):
    service.will(Say(READ))
    async with connect(service) as client:
        await client.ask(must_call=True)
    assert service.last.must_call or isinstance(service, Ollama)


@served_by(*HAVE_FUSSY_MODELS)
async def test_a_model_that_cannot_be_forced_is_still_offered_its_tools(service):
    service.takes_forced_call = False
    service.will(Say(READ))
    async with connect(service) as client:
        await client.ask(must_call=True)
    assert (service.last.must_call, service.last.tools) == (False, ["read", "list"])


async def test_refused_tools_are_an_error_and_are_never_dropped(service):
    service.will(Trouble.NO_TOOLS)
    async with connect(service, retries=True, effort=Effort.HIGH) as client:
        error = await client.fail(temperature=1.0, must_call=True)
    assert (error.kind, len(service.requests)) == (ErrorKind.UNSUPPORTED, 1)


# Reasoning


@served_by(*REASONERS)
async def test_reasoning_goes_back_to_the_model_that_made_it(service):
    service.will(STEP, Say(Thought("More."), READ), "ok")
    async with connect(service) as client:
        history = answered(await client.ask())
        reply = await client.ask(*history)
    assert service.last.parts == STEP_ANSWERED
    async with connect(service) as client:
        await client.ask(*history, *answered(reply)[1:])
    assert len(service.seals) == 2
    assert service.last.seals == list(service.seals)


@served_by(OpenRouter, Responses, Anthropic)
async def test_empty_and_redacted_reasoning_keeps_its_place(service):
    service.will(Say(Thought(""), Thought("", redacted=True), THOUGHT, READ), "ok")
    async with connect(service) as client:
        await client.ask(*answered(await client.ask()))
    assert len(service.seals) == 3
    assert service.last.seals == list(service.seals)


@served_by(DeepSeek)
async def test_empty_reasoning_content_goes_back_empty(service):
    service.will(Say(Thought(""), READ), "ok")
    async with connect(service) as client:
        await client.ask(*answered(await client.ask()))
    assert service.last.seals == [""]


@pytest.mark.parametrize("maker", REASONERS)
async def test_no_other_model_gets_reasoning_or_seals(start, maker):
    first = start(maker)
    first.will(STEP)
    async with connect(first) as client:
        history = answered(await client.ask())
    for taker in [first, *map(start, (*PROTOCOLS, *DIALECTS))]:
        taker.will("ok")
        async with connect(taker, name=f"{taker.model}-next", effort=Effort.HIGH) as client:
            await client.ask(*history)
        sent = json.dumps(taker.last.body)
        assert [each for each in [THOUGHT.text, *first.seals] if each in sent] == [], taker
        assert taker.last.parts == STEP_ANSWERED, taker


async def test_a_reply_cut_while_thinking_leaves_the_history_valid(service):
    service.will(Say(THOUGHT, end=End.CUT), "ok")
    async with connect(service) as client:
        reply = await client.ask()
        await client.ask(*answered(reply))
    assert reply.is_cut


async def test_every_effort_is_accepted_at_once(service):
    for effort in Effort:
        service.will("ok")
        async with connect(service, effort=effort) as client:
            await client.ask()
    assert len(service.requests) == len(Effort)
    off, *_, highest = service.requests
    assert off.body != highest.body


@served_by(*HAVE_FUSSY_MODELS, Gemini)
async def test_a_refused_effort_steps_to_the_nearest_and_says_so(service):
    service.efforts = ("low", "medium", "high")
    for wanted, given in [(Effort.MINIMAL, "low"), (Effort.XHIGH, "high"), (Effort.MAX, "high")]:
        service.will("ok", "ok")
        async with connect(service, effort=wanted) as client:
            await client.ask()
            learning = len(service.requests)
            await client.ask()
        assert (service.last.effort, len(service.requests)) == (given, learning + 1)
        # Anthropic has no level below low to refuse.
        assert client.losses or (wanted, type(service)) == (Effort.MINIMAL, Anthropic)


@served_by(Chat, Responses)
async def test_a_model_without_levels_gets_no_effort_and_the_user_is_told(service):
    service.efforts = ()
    service.will("ok")
    async with connect(service, effort=Effort.HIGH) as client:
        await client.ask()
    assert service.last.effort is None
    assert client.losses


# Settings that a model refuses


@served_by(*HAVE_FUSSY_MODELS)
async def test_a_refused_temperature_is_dropped_and_stays_dropped(service):
    service.takes_temperature = False
    service.will("ok", "ok")
    async with connect(service) as client:
        await client.ask(temperature=0.5)
        await client.ask(temperature=0.7)
    assert [each.temperature for each in service.requests] == [0.5, None, None]
    assert len(client.seen(ShapeChanged)) == 1


@served_by(*HAVE_FUSSY_MODELS)
async def test_strict_compatibility_changes_nothing(service):
    service.takes_temperature = False
    async with connect(service, retries=True, compat=Compat.STRICT) as client:
        error = await client.fail(temperature=0.5)
    assert (error.kind, len(service.requests)) == (ErrorKind.UNSUPPORTED, 1)
    assert "temperature" in str(error)


@pytest.mark.parametrize("refused", ["max_tokens", "max_completion_tokens"])
async def test_the_limit_on_output_goes_by_the_name_that_the_model_takes(start, refused):
    service = start(Chat, refused_limit=refused)
    service.will("ok")
    async with connect(service) as client:
        await client.ask(max_tokens=500)
    assert service.last.max_tokens == 500


# Failures


@pytest.mark.parametrize("end", [End.ERROR, End.CLOSE, End.DROP])
async def test_a_broken_stream_fails_and_its_retry_starts_clean(service, end):
    broken = Say(THOUGHT, "Wrong", LIST, end=end)
    service.will(broken, broken, Say("Right", READ))
    async with connect(service) as client:
        assert (await client.fail()).is_transient
    async with connect(service, retries=True) as client:
        reply = await client.ask()
    assert (reply.message.text, calls_in(reply), reply.message.reasoning) == ("Right", [READ], ())
    (retry,) = client.seen(RetryScheduled)
    del client.events[: client.events.index(retry)]
    assert client.streamed(TextDelta) == "Right"
    assert service.requests[-2].body == service.last.body


@pytest.mark.parametrize(
    ("trouble", "kind", "is_transient"),
    [
        (Trouble.BAD_KEY, ErrorKind.AUTH, False),
        (Trouble.NO_MODEL, ErrorKind.UNSUPPORTED, False),
        (Trouble.RATE, ErrorKind.RATE_LIMIT, True),
        (Trouble.TOKEN_RATE, ErrorKind.RATE_LIMIT, True),
        (Trouble.OVERLOADED, ErrorKind.SERVER, True),
    ],
)
async def test_a_refusal_has_its_kind_and_the_services_words(service, trouble, kind, is_transient):
    service.will(trouble)
    async with connect(service) as client:
        error = await client.fail()
    assert (error.kind, error.is_transient) == (kind, is_transient)
    assert service.troubles[trouble][1][:30] in str(error)


async def test_spent_credit_is_not_waited_for(service):
    service.will(Trouble.SPENT)
    async with connect(service, retries=True) as client:
        error = await client.fail()
    assert (error.is_transient, len(service.requests)) == (False, 1)
    assert error.kind in (ErrorKind.AUTH, ErrorKind.RATE_LIMIT)


async def test_a_stated_wait_is_known(service):
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=40), usegmt=True)
    for stated in [40, 39.5 if isinstance(service, Gemini) else soon]:
        service.will(service.refusal(Trouble.RATE, retry_after=stated))
        async with connect(service) as client:
            assert (await client.fail()).retry_after == pytest.approx(40, abs=10)


async def test_a_wait_of_hours_is_not_sat_out(service):
    service.will(service.refusal(Trouble.RATE, retry_after=5 * 3600))
    async with connect(service, retries=True) as client:
        error = await client.fail()
    assert (error.kind, client.seen(RetryScheduled)) == (ErrorKind.RATE_LIMIT, [])


@served_by(Chat, Responses, Anthropic, Gemini)
async def test_overflow_is_not_retried_and_tells_any_stated_window(service):
    service.will(Trouble.OVERFLOW)
    async with connect(service, retries=True) as client:
        error = await client.fail()
    assert (error.kind, error.is_transient) == (ErrorKind.OVERFLOW, False)
    assert error.limit == (None if isinstance(service, Responses) else WINDOW)


async def test_a_body_too_large_is_overflow(service):
    service.will(service.error(413, "Request exceeds the maximum size"))
    async with connect(service, context_window=WINDOW) as client:
        assert (await client.fail()).kind is ErrorKind.OVERFLOW


# Keys and models


async def test_the_key_goes_in_one_header_and_nowhere_else(service):
    service.will("ok")
    async with connect(service) as client:
        await client.provider.list_models()
        await client.ask()
    for target, headers in service.visits:
        (carrier,) = [(name.lower(), value) for name, value in headers.items() if KEY in value]
        assert carrier in service.key_headers
        assert KEY not in target + json.dumps(service.last.body)


async def test_without_a_key_no_header_for_one_is_sent(service):
    service.needs_key = False
    service.will("ok")
    async with connect(service, api_key=None) as client:
        await client.ask()
    for (_, headers), name in product(
        service.visits, ["authorization", *dict(service.key_headers)]
    ):
        assert name not in headers


async def test_a_key_that_the_service_repeats_is_not_shown(service):
    service.failure = f"Trouble with {KEY}."
    service.will(Say("a", end=End.ERROR), service.error(401, service.failure))
    async with connect(service) as client:
        errors = [await client.fail(), await client.fail()]
    service.will(service.error(503, service.failure), "ok")
    async with connect(service, retries=True) as client:
        await client.ask()
    assert all("Trouble with" in str(error) for error in errors)
    assert KEY not in repr([*errors, *map(str, errors), *client.events])


async def test_the_list_of_models_has_every_page(service):
    service.models = list("abcde")
    async with connect(service) as client:
        assert [each.name for each in await client.provider.list_models()] == service.models


async def test_a_wrong_key_fails_the_list_but_not_the_description(service):
    async with connect(service, api_key="wrong-key") as client:
        assert (await client.provider.describe()).name == service.model
        with pytest.raises(ProviderError) as caught:
            await client.provider.list_models()
    assert caught.value.kind is ErrorKind.AUTH


async def test_a_namesake_on_another_port_gets_no_reasoning(start):
    first, second = start(DeepSeek), start(Chat)
    first.will(Say(Thought("Hmm."), Call("read", {})))
    second.will("ok")
    async with connect(first) as client:
        history = answered(await client.ask())
    async with connect(second) as client:
        await client.ask(*history)
    assert "Hmm." not in str(second.last.body)
