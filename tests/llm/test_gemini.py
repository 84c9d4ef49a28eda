"""What is particular to Google's Gemini."""

import pytest

from hi.config.model import Effort
from hi.llm.errors import ProviderError
from hi.llm.messages import ToolSpec
from tests.llm.services import Gemini
from tests.llm.services.base import WINDOW, Call, Say, Thought
from tests.llm.services.client import answered, connect
from tests.llm.services.gemini import over_quota

READ = Call("read", {"path": "a"})
STRING = {"type": "string"}


@pytest.fixture
def service(start):
    return start(Gemini)


async def declared(service, schema):
    service.will("ok")
    async with connect(service) as client:
        await client.ask(tools=(ToolSpec("tool", "A tool.", schema),))
    return service.last.body["tools"][0]["functionDeclarations"][0].get("parameters")


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("gemini-2.5-pro", "thinkingBudget"),
        ("gemini-2.5-flash", "thinkingBudget"),
        ("gemini-2.5-flash-lite", "thinkingBudget"),
        ("gemini-3-pro", "thinkingLevel"),
    ],
)
async def test_each_generation_takes_every_effort_in_its_own_terms(service, name, field):
    for effort in Effort:
        service.will("ok")
        async with connect(service, name=name, effort=effort) as client:
            await client.ask()
        config = service.last.body.get("generationConfig", {}).get("thinkingConfig", {})
        assert field in config or effort is Effort.OFF, effort


async def test_a_model_without_levels_gets_a_budget(service):
    service.efforts = ()
    service.will("ok")
    async with connect(service, effort=Effort.HIGH) as client:
        await client.ask()
    assert service.last.body["generationConfig"]["thinkingConfig"]["thinkingBudget"] > 0


async def test_the_signature_of_a_text_reply_goes_back(service):
    service.will(Say(Thought("Hmm."), "Hello."), "ok")
    async with connect(service) as client:
        await client.ask(*answered(await client.ask()))
    assert service.last.seals == list(service.seals) != []


async def test_calls_that_come_without_ids_are_told_apart(service):
    service.will(Say(READ, READ), "ok")
    async with connect(service, name="gemini-2.5-flash") as client:
        reply = await client.ask()
        await client.ask(*answered(reply))
    assert len({call.id for call in reply.message.calls} - {""}) == 2


async def test_a_model_may_be_named_as_the_service_lists_it(service):
    service.will("ok")
    async with connect(service, name=f"models/{service.model}") as client:
        await client.ask()
    assert service.last.model == service.model


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        ({"$ref": "#/$defs/name", "description": "Who"}, {**STRING, "description": "Who"}),
        ({"$ref": "#/definitions/name"}, STRING),
        ({"$ref": "#/$defs/tree"}, {"type": "object"}),
        ({"type": ["string", "null"]}, {**STRING, "nullable": True}),
        ({"type": ["string", "integer"]}, {}),
        ({"type": ["array", "string"], "items": STRING}, {}),
        ({"type": "number", "exclusiveMinimum": 0, "multipleOf": 2}, {"type": "number"}),
        ({"type": "object", "additionalProperties": STRING}, {"type": "object"}),
        ({"type": "object", "properties": {"a": STRING}, "required": ["a", "b"]}, {}),
        ({"type": "array"}, {"type": "array"}),
        ({"type": "array", "items": [STRING, STRING], "uniqueItems": True}, {"type": "array"}),
        ({"type": "integer", "enum": [1, 2]}, {}),
        ({"enum": ["a", "b"]}, {**STRING, "enum": ["a", "b"]}),
        ({"const": "a"}, {**STRING, "enum": ["a"]}),
        ({"oneOf": [STRING, {"type": "integer", "exclusiveMaximum": 9}]}, {}),
        ({"anyOf": [{"$ref": "#/$defs/name"}, {"type": "null"}]}, {}),
        ({"allOf": [{"$ref": "#/$defs/name"}]}, STRING),
        ({}, {}),
        (True, {}),
    ],
    ids=str,
)
async def test_a_schema_is_reduced_to_what_gemini_takes(service, schema, kept):
    tree = {"type": "object", "properties": {"child": {"$ref": "#/$defs/tree"}}}
    whole = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$defs": {"name": STRING, "tree": tree},
        "definitions": {"name": STRING},
        "type": "object",
        "properties": {"const": schema},
        "required": ["const"],
        "additionalProperties": False,
    }
    parameters = await declared(service, whole)
    reduced = parameters["properties"]["const"]
    reduced["type"] = reduced.get("type", "").lower()
    assert {key: reduced.get(key) for key in kept} == kept
    assert parameters["required"] == ["const"]


async def test_a_tool_without_parameters_declares_none(service):
    assert await declared(service, {"type": "object", "properties": {}}) is None


@pytest.mark.parametrize(
    "event",
    [
        {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}},
        {"candidates": [{"finishReason": "SAFETY"}]},
        {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "content": {}}]},
    ],
    ids=str,
)
async def test_a_reply_that_was_withheld_does_not_pass_for_a_whole_one(service, event):
    service.will(service.stream([event]))
    async with connect(service) as client:
        try:
            reply = await client.ask()
        except ProviderError:
            return
    assert reply.is_cut


async def test_a_days_quota_is_not_waited_for_whatever_the_stated_delay(service):
    quota = "GenerateRequestsPerDayPerProjectPerModel-FreeTier"
    status, message, fields = over_quota("generate_content_free_tier_requests", quota)
    service.will(service.error(status, message, **fields))
    async with connect(service) as client:
        assert not (await client.fail()).is_transient


async def test_the_list_of_models_gives_their_windows(service):
    async with connect(service) as client:
        assert [each.context for each in await client.provider.list_models()] == [WINDOW]


async def test_a_nullable_enum_stays_nullable(start):
    schema = {"type": ["string", "null"], "enum": ["a", None]}
    parameters = await declared(start(Gemini), {"type": "object", "properties": {"x": schema}})
    assert parameters["properties"]["x"] == {"type": "string", "enum": ["a"], "nullable": True}
