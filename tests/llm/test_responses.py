"""What is particular to OpenAI's Responses."""

import pytest

from hi.config.model import Compat, Effort, Wire
from hi.llm.errors import ErrorKind
from hi.llm.provider import ShapeChanged
from tests.llm.services import Responses
from tests.llm.services.base import Call, Say, Thought
from tests.llm.services.client import answered, connect
from tests.llm.services.responses import TOO_LONG

STEP = Say(Thought("Hmm."), "Looking.", Call("read", {"path": "a"}))


@pytest.fixture
def service(start):
    return start(Responses)


async def test_nothing_is_stored_and_items_go_back_whole(service):
    service.will(STEP, "ok")
    async with connect(service) as client:
        await client.ask(*answered(await client.ask()))
    body = service.last.body
    assert body["store"] is False
    assert "reasoning.encrypted_content" in body["include"]
    assert [item["id"] for item in body["input"][1:4]] == list(service.reasons)[:3]
    assert body["input"][2]["phase"] == "commentary"


@pytest.mark.parametrize("effort", [None, Effort.HIGH])
async def test_a_chat_endpoint_that_points_to_responses_is_followed(service, effort):
    service.will(STEP, "ok")
    async with connect(service, protocol=Wire.OPENAI, effort=effort) as client:
        await client.ask(*answered(await client.ask()))
    paths = [each.path for each in service.requests]
    assert paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert (service.last.effort, service.last.seals) == (effort, list(service.seals))
    assert [each.loss for each in client.seen(ShapeChanged)] == [None]


async def test_reasoning_survives_a_new_connection_that_must_be_pointed_there_again(service):
    service.will(STEP, "ok")
    async with connect(service, protocol=Wire.OPENAI) as client:
        history = answered(await client.ask())
    async with connect(service, protocol=Wire.OPENAI) as client:
        await client.ask(*history)
    assert service.last.seals == list(service.seals)


async def test_strict_compatibility_stays_with_chat_completions(service):
    async with connect(service, protocol=Wire.OPENAI, compat=Compat.STRICT) as client:
        error = await client.fail()
    assert (error.kind, len(service.requests)) == (ErrorKind.UNSUPPORTED, 1)


async def test_an_account_that_gets_no_summaries_keeps_its_effort(service):
    service.gives_summaries = False
    service.will("ok")
    async with connect(service, effort=Effort.HIGH) as client:
        await client.ask()
    assert service.last.effort == "high"


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("server_error", "Something went wrong.", ErrorKind.SERVER),
        ("rate_limit_exceeded", "Rate limit reached.", ErrorKind.RATE_LIMIT),
        ("context_length_exceeded", TOO_LONG, ErrorKind.OVERFLOW),
        ("invalid_prompt", "Invalid prompt.", ErrorKind.UNSUPPORTED),
    ],
)
async def test_a_failure_after_status_200_keeps_its_kind(service, code, message, kind):
    fields = {"code": code, "message": message}
    events = [
        {"type": "error", **fields},
        {"type": "error", "error": fields},
        {"type": "response.failed", "response": {"status": "failed", "error": fields}},
    ]
    async with connect(service) as client:
        for event in events:
            service.will(service.stream([event]))
            error = await client.fail()
            assert error.kind is kind, event
            assert message in str(error)
