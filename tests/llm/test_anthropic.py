"""What is particular to Anthropic's Messages."""

import pytest

from hi.config.model import Effort
from hi.llm.messages import Message, Role, ToolCall, ToolResult
from tests.llm.services import Anthropic
from tests.llm.services.anthropic import blocks_of, breakpoints
from tests.llm.services.base import WINDOW, Call, Say, Thought
from tests.llm.services.client import HELLO, answered, connect

READ = Call("read", {"path": "a"})
FOREIGN_STEP = (
    Message(Role.ASSISTANT, (ToolCall("a", "read", {}),)),
    Message(Role.USER, (ToolResult("a", "no such file", is_error=True),)),
)


@pytest.fixture
def service(start):
    return start(Anthropic)


async def sent(service, **settings):
    service.will("ok")
    async with connect(service, **settings) as client:
        await client.ask()
    return service.last.body


async def test_the_system_prompt_and_the_end_of_a_long_history_are_cached(service):
    async with connect(service) as client:
        history = [HELLO]
        for _ in range(6):
            service.will(Say(Thought("Hmm."), READ))
            history += answered(await client.ask(*history))[1:]
    body = service.last.body
    marked = breakpoints(body)
    assert body["system"][-1] in marked
    assert marked[-1] is blocks_of(body["messages"][-1]["content"])[-1]


async def test_caching_can_be_turned_off(service):
    assert breakpoints(await sent(service, prompt_cache=False)) == []


async def test_a_failed_tool_is_flagged(service):
    service.will("ok")
    async with connect(service) as client:
        await client.ask(HELLO, *FOREIGN_STEP)
    assert service.last.body["messages"][-1]["content"][0]["is_error"] is True


@pytest.mark.parametrize(
    ("effort", "thinking", "level", "max_tokens"),
    [
        (None, None, None, 32000),
        (Effort.OFF, "disabled", None, 32000),
        (Effort.MINIMAL, "adaptive", "low", 32000),
        (Effort.HIGH, "adaptive", "high", 32000),
        (Effort.XHIGH, "adaptive", "xhigh", 64000),
        (Effort.MAX, "adaptive", "max", 64000),
    ],
)
async def test_effort_is_adaptive_thinking(service, effort, thinking, level, max_tokens):
    body = await sent(service, effort=effort)
    assert body.get("thinking", {}).get("type") == thinking
    assert (service.last.effort, body["max_tokens"]) == (level, max_tokens)


async def test_a_legacy_budget_grows_with_effort(service):
    levels = list(Effort)[1:]
    bodies = [await sent(service, effort=each, legacy_thinking=True) for each in levels]
    budgets = [body["thinking"]["budget_tokens"] for body in bodies]
    assert budgets == sorted(budgets) != budgets[::-1]


@pytest.mark.parametrize("limit", [1025, 4096])
async def test_a_legacy_budget_never_breaks_a_small_limit(service, limit):
    body = await sent(service, effort=Effort.HIGH, legacy_thinking=True, max_tokens=limit)
    assert body["max_tokens"] == limit


@pytest.mark.parametrize(("taken", "legacy"), [("enabled", False), ("adaptive", True)])
async def test_a_model_that_refuses_one_kind_of_thinking_gets_the_other(service, taken, legacy):
    service.thinking = (taken,)
    service.efforts = service.efforts if taken == "adaptive" else ()
    body = await sent(service, effort=Effort.HIGH, legacy_thinking=legacy)
    assert (body["thinking"]["type"], len(service.requests)) == (taken, 2)


@pytest.mark.parametrize("kinds", [("adaptive",), ("adaptive", "between_tools")], ids=" ".join)
async def test_a_model_that_refuses_to_stop_thinking_still_answers(service, kinds):
    service.thinking = kinds
    await sent(service, effort=Effort.OFF)
    assert service.last.effort in (None, "low")


@pytest.mark.parametrize("legacy", [False, True])
async def test_thinking_outranks_temperature_and_a_forced_call(service, legacy):
    service.will("ok")
    async with connect(service, effort=Effort.HIGH, legacy_thinking=legacy) as client:
        await client.ask(temperature=0.2, must_call=True)
    assert service.last.body["thinking"]["type"] == ("enabled" if legacy else "adaptive")


async def test_a_legacy_thinker_can_take_over_another_models_calls(service):
    service.thinking = ("enabled", "disabled")
    service.will("ok")
    async with connect(service, effort=Effort.HIGH, legacy_thinking=True) as client:
        assert (await client.ask(HELLO, *FOREIGN_STEP)).message.text == "ok"


async def test_max_tokens_comes_down_to_the_models_stated_limit(service):
    service.output_limit = 8192
    body = await sent(service, effort=Effort.HIGH, legacy_thinking=True)
    assert (body["max_tokens"], body["thinking"]["type"]) == (8192, "enabled")


async def test_a_spending_limit_is_not_waited_for(service):
    reached = "You have reached your {}API usage limits. You will regain access on 2027-01-01."
    details = {"error_code": "enforced_spend_limit_reached"}
    service.will(service.error(429, reached.format(""), details=details))
    service.will(service.error(400, reached.format("specified ")))
    async with connect(service) as client:
        assert [(await client.fail()).is_transient for _ in range(2)] == [False, False]


@pytest.mark.parametrize("reason", ["refusal", "model_context_window_exceeded"])
async def test_a_reply_stopped_for_another_reason_is_cut(service, reason):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 0}}}
    stop = {
        "type": "message_delta",
        "delta": {"stop_reason": reason},
        "usage": {"output_tokens": 0},
    }
    service.will(service.stream([start, stop, {"type": "message_stop"}]))
    async with connect(service) as client:
        assert (await client.ask()).is_cut


async def test_the_list_of_models_gives_their_windows(service):
    async with connect(service) as client:
        assert [each.context for each in await client.provider.list_models()] == [WINDOW]


async def test_a_legacy_thinker_thinks_again_after_another_models_calls(start):
    service = start(Anthropic, thinking=("enabled", "disabled"))
    service.will("ok", "ok")
    async with connect(service, effort=Effort.HIGH, legacy_thinking=True) as client:
        reply = await client.ask(HELLO, *FOREIGN_STEP)
        await client.ask(HELLO, *FOREIGN_STEP, *answered(reply)[1:])
    assert service.last.body.get("thinking", {}).get("type") == "enabled"


async def test_a_limit_below_the_least_budget_is_named_and_costs_no_request(start):
    service = start(Anthropic)
    async with connect(
        service, effort=Effort.HIGH, legacy_thinking=True, max_tokens=1024
    ) as client:
        assert "max_tokens over 1024" in str(await client.fail())
    assert not service.requests
