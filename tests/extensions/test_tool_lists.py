"""Which tools a model is offered, under which names, and how soon."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi.config.paths import cache_dir
from hi.tools.mcp import listings
from hi.tools.mcp.hub import State
from hi.tools.mcp.names import safe_names
from tests.extensions.helpers import connected, scripted, until

VALID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
GATED = scripted(script={"gate": "open"})


def cached(workspace):
    return sorted((cache_dir(workspace.env) / "mcp").glob("*"))


async def run_once(workspace, server):
    """Lets a server through its gate, and shuts that afterwards."""
    (workspace.root / "open").touch()
    async with connected(workspace, server) as mcp:
        await mcp.hub.settle()
        specs = [tool.spec for tool in await mcp.hub.tools()]
    (workspace.root / "open").unlink()
    return specs


async def test_awkward_names_become_valid_and_each_calls_its_own_tool(workspace):
    names = ["doc.get", "doc_get", "größe/neu", "x" * 90, "x" * 91, "読む", "書く"]
    async with connected(workspace, scripted(script={"tools": names})) as mcp:
        tools = await mcp.tools()
        reached = {name: json.loads(await mcp.call(name))["tool"] for name in tools}
    assert all(map(VALID.fullmatch, reached)) and sorted(reached.values()) == sorted(names)
    assert (reached["s_doc_get"], reached["s_gro_e_neu"]) == ("doc_get", "größe/neu")


async def test_a_tool_replaces_neither_a_built_in_nor_another_servers(workspace):
    servers = (
        scripted("apply", script={"tools": ["patch", "a_b"]}),
        scripted("apply_a", script={"tools": ["b"]}),
    )
    async with connected(workspace, *servers, taken=["apply_patch"]) as mcp:
        reached = {name: json.loads(await mcp.call(name))["tool"] for name in await mcp.tools()}
    assert "apply_patch" not in reached and list(reached.values()) == ["a_b", "patch", "b"]


@given(st.lists(st.text("a._é/1", max_size=3) | st.text(max_size=80), unique=True))
def test_names_are_valid_distinct_and_independent_of_order(wanted):
    names = safe_names({name: name for name in wanted}, taken=["a"])
    assert all(map(VALID.fullmatch, names.values()))
    assert len({*names.values(), "a"}) == len(wanted) + 1
    assert safe_names({name: name for name in reversed(wanted)}, taken=["a"]) == names


async def test_every_page_loads_although_a_cursor_is_empty(workspace):
    pages = {"first": [["c"], ""], "": [["a"], "last"], "last": [["b"], None]}
    async with connected(workspace, scripted(script={"pages": pages})) as mcp:
        assert (list(await mcp.tools()), mcp.warnings) == (["s_a", "s_b", "s_c"], [])


@pytest.mark.parametrize(
    "pages",
    [
        {"first": [["a"], "again"], "again": [["a", "b"], "again"]},
        {"first": [["a"], "0"]} | {str(n): [["b"], str(n + 1)] for n in range(200)},
    ],
)
async def test_a_list_without_end_is_cut_with_a_warning(workspace, pages):
    async with connected(workspace, scripted(script={"pages": pages})) as mcp:
        assert list(await mcp.tools()) == ["s_a", "s_b"]
    assert mcp.warnings == ["MCP server s has a list of tools that never ends; hi took the first 2"]


async def test_a_hint_lets_calls_overlap_but_vouches_for_nothing(workspace):
    tools = [{"name": "look", "annotations": {"readOnlyHint": True}}, "touch"]
    async with connected(workspace, scripted(script={"tools": tools})) as mcp:
        traits = [(tool.may_overlap, tool.is_read_only) for tool in await mcp.hub.tools()]
    assert traits == [(True, False), (False, False)]


async def test_an_announced_change_is_followed(workspace):
    async with connected(workspace, scripted()) as mcp:
        await mcp.tools()
        (workspace.root / "tools.json").write_text('["do", "new"]')
        await mcp.call("s_do", announce=True)
        await until(lambda: mcp.hub.status[0].tool_count == 2)
        assert list(await mcp.tools()) == ["s_do", "s_new"]


async def test_the_last_list_is_offered_before_the_server_answers(workspace):
    first = await run_once(workspace, GATED)
    async with connected(workspace, GATED) as mcp:
        (tool,) = await mcp.hub.tools()
        assert ([tool.spec], mcp.hub.status[0].state) == (first, State.STARTING)
        (workspace.root / "open").touch()
        assert await tool.run({"size": 1}) == "x"
        assert [tool.spec for tool in await mcp.hub.tools()] == first


async def test_a_stale_list_gives_way_to_the_servers_own(workspace):
    await run_once(workspace, GATED)
    (workspace.root / "tools.json").write_text('["new"]')
    assert [spec.name for spec in await run_once(workspace, GATED)] == ["s_new"]
    async with connected(workspace, GATED) as mcp:
        assert list(await mcp.tools()) == ["s_new"]


async def test_other_settings_or_another_folder_share_no_list(workspace):
    await run_once(workspace, GATED)
    changed = replace(GATED, place=replace(GATED.place, env={"TOOLSETS": "all"}))
    for folder, server, count in [(".", GATED, 1), (".", changed, 0), ("..", GATED, 0)]:
        elsewhere = replace(workspace, root=workspace.resolve(folder))
        async with connected(elsewhere, server) as mcp:
            assert mcp.hub.status[0].tool_count == count


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 2, "tools": []}', '{"version": 1, "tools": [{"name": "a"}]}']
)
async def test_a_damaged_or_newer_list_is_not_used(workspace, text):
    await run_once(workspace, scripted())
    cached(workspace)[0].write_text(text)
    async with connected(workspace, scripted()) as mcp:
        assert (list(await mcp.tools()), mcp.warnings) == (["s_do"], [])


async def test_a_cache_that_cannot_be_written_is_no_error(workspace):
    cache_dir(workspace.env).parent.write_text("a file")
    async with connected(workspace, scripted()) as mcp:
        assert (list(await mcp.tools()), mcp.warnings) == (["s_do"], [])


async def test_the_cache_is_private_bounded_and_holds_no_secret(workspace, monkeypatch):
    monkeypatch.setattr(listings, "_MOST_FILES", 2)
    for token in ("tok-11111111", "tok-22222222", "tok-33333333"):
        await run_once(workspace, scripted(variables={"TOKEN": token}))
    (workspace.root / "tools.json").write_text('[{"name": "a", "description": "as tok-44444444"}]')
    await run_once(workspace, scripted(variables={"TOKEN": "tok-44444444"}))
    facts = [
        (path.stat().st_mode & 0o777, "tok-" in path.read_text()) for path in cached(workspace)
    ]
    assert facts == [(0o600, False)] * 2
