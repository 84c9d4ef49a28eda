"""What passes between a server and a model."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from hi.tools.mcp.schemas import plain_schema
from tests.extensions.helpers import connected, scripted
from tests.llm.services import PROTOCOLS
from tests.llm.services.base import Say, serving
from tests.llm.services.client import connect

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def having(**properties):
    return {"type": "object", "properties": properties}


PROPERTIES = [
    ({"$ref": "#/$defs/a~1b", "description": "Mine."}, TEXT | {"description": "Mine."}),
    ({"$ref": "#/$defs/list/anyOf/1"}, NUMBER),
    ({"$ref": "#/$defs/tree"}, having(child={})),
    ({"$ref": "https://schemas.test/#/$defs/tree"}, {}),
    ({"allOf": [having(a=TEXT), having(b=TEXT)]}, having(a=TEXT, b=TEXT)),
    ({"oneOf": [TEXT, True]}, {"anyOf": [TEXT, {}]}),
    (True, {}),
    ("string", {}),
    ({"type": ["STRING", "null", "date"]}, {"type": ["string", "null"]}),
    ({"type": "array"}, {"type": "array", "items": {}}),
    ({"type": "array", "items": [TEXT]}, {"type": "array", "items": {"anyOf": [TEXT]}}),
    ({"const": "a", "required": True, "description": 5}, {"enum": ["a"]}),
    ({"minimum": 0, "exclusiveMinimum": True, "pattern": r"\p{L}", "enum": []}, {"minimum": 0}),
    (having(const=TEXT, never=False) | {"required": ["gone"]}, having(const=TEXT)),
]
DEFINITIONS = {
    "a/b": TEXT | {"description": "Theirs."},
    "list": {"anyOf": [TEXT, NUMBER]},
    "tree": having(child={"$ref": "#/$defs/tree"}),
}
TOPS = [
    (None, having()),
    ({"type": "string", "enum": ["a"], "properties": None, "required": None}, having()),
    ({"$ref": "#/definitions/x", "definitions": {"x": having(a=TEXT)}}, having(a=TEXT)),
    (
        {
            "required": ["a"],
            "oneOf": [having(a=TEXT, b=TEXT) | {"required": ["b"]}, having(a=NUMBER)],
        },
        having(a={"anyOf": [TEXT, NUMBER]}, b=TEXT) | {"required": ["a"]},
    ),
]
ODD = [*((having(p=a) | {"$defs": DEFINITIONS}, having(p=b)) for a, b in PROPERTIES), *TOPS]


@pytest.mark.parametrize(("written", "plain"), ODD)
def test_an_odd_schema_becomes_a_plain_one(written, plain):
    assert plain_schema(written) == plain


def test_references_that_share_others_stay_small():
    levels = {str(n): having(**{key: {"$ref": f"#/{n + 1}"} for key in "abcd"}) for n in range(40)}
    assert len(json.dumps(plain_schema(levels | {"$ref": "#/0"}))) < 50_000


KEYWORDS = "type properties required items prefixItems anyOf oneOf allOf $ref enum const minimum"
VALUES = "object array string # #/items #/anyOf/0"
WORDS = st.sampled_from([*KEYWORDS.split(), *VALUES.split()])
JUNK = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
)


@given(st.dictionaries(WORDS, JUNK))
def test_any_json_becomes_a_valid_schema(junk):
    for plain in (plain_schema(junk), plain_schema(having(p=junk))):
        Draft202012Validator.check_schema(json.loads(json.dumps(plain, allow_nan=False)))
        assert plain["type"] == "object" and plain.keys() <= {"type", "properties", "required"}


async def test_every_protocol_takes_every_odd_tool(workspace):
    tools = [{"name": f"{n}.odd", "inputSchema": written} for n, (written, _) in enumerate(ODD)]
    tools += [{"name": "bare", "description": None, "annotations": [], "outputSchema": 1}, {}, 7]
    async with connected(workspace, scripted("1st", script={"tools": tools})) as mcp:
        specs = tuple(tool.spec for tool in await mcp.hub.tools())
    assert len(specs) == len(ODD) + 1
    for kind in PROTOCOLS:
        with serving(kind()) as service:
            service.will(Say("Fine."))
            async with connect(service) as client:
                assert (await client.ask(tools=specs)).message.text == "Fine."
        assert service.faults == []


async def test_a_parameter_that_an_api_would_refuse_is_renamed_and_back(workspace):
    schema = having(**{"$filter": TEXT, "ids[]": TEXT, "top": TEXT}) | {"required": ["ids[]"]}
    server = scripted(script={"tools": [{"name": "do", "inputSchema": schema}]})
    async with connected(workspace, server) as mcp:
        shown = (await mcp.tools())["s_do"].spec.schema
        answer = json.loads(await mcp.call("s_do", _filter="a", ids__="b", top="c"))
    assert shown == having(_filter=TEXT, ids__=TEXT, top=TEXT) | {"required": ["ids__"]}
    assert answer["arguments"] == {"$filter": "a", "ids[]": "b", "top": "c"}


def said(*texts):
    return {"content": [{"type": "text", "text": text} for text in texts]}


def showing(kind, **block):
    return {"content": [{"type": kind, **block}]}


RESULTS = [
    (said("a", "b"), "a\nb"),
    (said(), "(no output)"),
    (said() | {"structuredContent": {"größe": 1}}, '{"größe": 1}'),
    (said("Found one.") | {"structuredContent": {"id": 7}}, 'Found one.\n{"id": 7}'),
    (said('{ "id": 7 }') | {"structuredContent": {"id": 7}}, '{ "id": 7 }'),
    (said("1", "2") | {"structuredContent": {"result": [1, 2]}}, "1\n2"),
    (showing("audio", data="AAA=", mimeType="audio/wav"), "[audio: audio/wav, 2 bytes, not shown]"),
    (showing("resource", resource={"uri": "x://a", "text": "b"}), "[resource x://a]\nb"),
    (
        showing("resource", resource={"uri": "x://a", "blob": "AAAA"}),
        "[resource x://a: binary, 3 bytes, not shown]",
    ),
    (showing("resource_link", uri="x://a", name="A", description="B"), "[link to A: x://a] B"),
]


async def test_results_become_text(workspace):
    async with connected(workspace, scripted()) as mcp:
        texts = [await mcp.call("s_do", result=result) for result, _ in RESULTS]
    assert texts == [text for _, text in RESULTS]


async def test_failures_are_errors_for_the_model_and_the_server_stays(workspace):
    async with connected(workspace, scripted(variables={"TOKEN": "abcd"})) as mcp:
        failed = said("abcd has expired") | {"isError": True}
        assert await mcp.error("s_do", result=failed) == "[hidden key] has expired"
        assert await mcp.error("s_do", refuse="no `x`") == "MCP server s answered: no `x`"
        assert "not a valid CallToolResult" in await mcp.error("s_do", result={"content": 1})
        assert await mcp.call("s_do", size=1) == "x"


async def test_a_question_for_the_user_is_an_error_for_the_model(workspace):
    question = {"resultType": "input_required", "requestState": "1"}
    async with connected(workspace, scripted(script={"speaks": ["2026-07-28"]})) as mcp:
        assert "asks the user for input" in await mcp.error("s_do", result=question)
