"""`[mcp.*]` and `.mcp.json`."""

import json
import os
from dataclasses import replace

import pytest

from hi.config.files import load_config
from hi.config.keys import Keys
from hi.config.paths import user_config_file
from hi.config.schema import McpTransport
from hi.tools.mcp.server import Program, Remote, Server
from hi.tools.mcp.servers import find_servers
from tests.agent.helpers import fill

FILES = {"command": "npx", "args": ["-y", "files"], "env": {"A": "1", "B": "true"}}
FOUND = Server("files", Program("npx", ("-y", "files"), FILES["env"]), timeout_secs=120)
TEXT = json.dumps({"mcpServers": {"files": FILES}}, indent=2)
URL = "https://docs.test/mcp"


@pytest.fixture
def find(workspace, consent, warnings):
    async def find(shared=None, own=""):
        if isinstance(shared, dict):
            shared = json.dumps({"mcpServers": shared})
        fill(workspace.root, {} if shared is None else {".mcp.json": shared})
        fill(workspace.root, {user_config_file(workspace.env): own})
        variables = {**workspace.env, "TOKEN": "t0k"}
        given = {"consent": consent, "warn": warnings.append}
        config = await load_config(workspace.root, variables, keys=Keys(), **given)
        return await find_servers(replace(workspace, env=variables), config, **given)

    return find


async def test_the_users_own_servers_need_no_consent(find, consent, warnings):
    own = f"""
        tools.timeout_secs = 7
        mcp.b = {{ command = "run", cwd = "sub", respawn = true, start_timeout_secs = 3 }}
        mcp.a = {{ url = "{URL}", type = "SSE", headers.X-Key = "${{TOKEN}}", timeout_secs = 0 }}
    """
    assert await find(own=own) == [
        Server("a", Remote(URL, {"X-Key": "t0k"}, McpTransport.SSE), timeout_secs=0),
        Server("b", Program("run", cwd="sub"), True, start_timeout_secs=3, timeout_secs=7),
    ]
    assert (consent.claims, warnings) == ([], [])


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        f"\n{TEXT}\n".encode("utf-16-be"),
        TEXT.replace("mcpServers", "servers"),
        TEXT.replace("mcpServers", "MCP_Servers").replace('"command"', '"Command "'),
        TEXT.replace('"1"', "1").replace('"true"', "true"),
        TEXT.replace('"command"', '"type": "stdio", "autoApprove": [], "url": null, "command"'),
    ],
    ids=range(8),
)
async def test_a_file_as_people_and_other_agents_write_it(find, warnings, saved):
    assert (await find(saved), warnings) == ([FOUND], [])


@pytest.mark.parametrize("kind", ["http", "streamable-http", "streamableHttp"])
async def test_variables_are_expanded(find, kind):
    entry = {"type": kind, "url": f"${{BASE:-{URL}}}", "headers": {"Key": "Bearer ${TOKEN}"}}
    (server,) = await find({"docs": entry})
    assert server.place == Remote(URL, {"Key": "Bearer t0k"}, McpTransport.HTTP)


async def test_without_consent_the_file_counts_for_nothing(find, consent, project):
    consent.answer = False
    assert await find({"docs": {"url": URL, "headers": {"Key": "${TOKEN}"}}}) == []
    (claim,) = consent.claims
    assert claim.lines == [
        f'mcpServers.docs = {{"url": "{URL}", "headers": {{"Key": "${{TOKEN}}"}}}}'
    ]
    assert (claim.path, claim.routes_traffic) == (project / ".mcp.json", False)


@pytest.mark.parametrize(
    ("change", "asks_again"),
    [
        ({"command": "other"}, True),
        ({"args": ["-y", "other"]}, True),
        ({"env": {"A": "1", "B": "${TOKEN}"}}, True),
        ({"cwd": ".."}, True),
        ({"env": {"B": "true", "A": "1"}, "description": "For another agent."}, False),
    ],
)
async def test_consent_is_for_what_hi_would_run(find, consent, change, asks_again):
    await find({"files": FILES})
    await find({"files": FILES | change})
    before, after = consent.claims
    assert (before.digest != after.digest) is asks_again


async def test_the_config_replaces_or_switches_off_an_entry_of_the_file(find, warnings):
    shared = {"a": FILES, "b": FILES, "c": FILES | {"disabled": True}}
    (server,) = await find(shared, own='mcp.a.command = "mine"\nmcp.b.enabled = false')
    assert (server.name, server.place, warnings) == ("a", Program("mine"), [])


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("npx", "must be an object"),
        ({}, "either a `command` or a `url`"),
        ({"command": "a", "url": URL}, "either a `command` or a `url`"),
        ({"command": "a", "type": "sse"}, "needs a `url`"),
        ({"url": URL, "type": "stdio"}, "needs a `command`"),
        ({"url": URL, "type": "ws"}, "must be one of stdio, http, sse"),
        ({"url": "docs.test/SECRET"}, "must look like http"),
        ({"command": ["npx", "SECRET"]}, "`mcpServers.bad.command` must be text"),
        ({"command": "a", "env": ["A=SECRET"]}, "`env` must look like"),
        ({"command": "a", "args": ["${UNSET}"]}, "needs the variable UNSET"),
        ({"url": URL, "headers": {"Key": "${UNSET}"}}, "needs the variable UNSET"),
        ({"url": URL, "headers": {"Key": "SECRET\nmore"}}, "one line of ASCII"),
        ({"url": URL, "headers": {"Key: SECRET": ""}}, "no valid name"),
    ],
)
async def test_a_faulty_entry_only_warns(find, warnings, entry, problem):
    assert await find({"bad": entry, "files": FILES}) == [FOUND]
    (warning,) = warnings
    assert warning.startswith("MCP server bad is left out: ")
    assert problem in warning and "SECRET" not in warning


async def test_an_unset_variable_in_the_config_only_warns(find, warnings):
    assert await find(own='mcp.a = { command = "a", env.KEY = "${UNSET}" }') == []
    assert "`mcp.a.env.KEY` needs the variable UNSET" in warnings[0]


@pytest.mark.parametrize(
    ("saved", "problem"),
    [
        ('{"mcpServers": {\n// none\n}}', "line 2"),
        ("[]", "must look like"),
        (json.dumps({"files": FILES}), "must look like"),
        ("[" * 100_000, "nested too deeply"),
        ('{"größe": 1}'.encode("latin-1"), "not UTF-8"),
        (" " * (2 << 20), "over 1 MiB"),
    ],
    ids=range(6),
)
async def test_a_faulty_file_only_warns(find, consent, warnings, saved, problem):
    assert (await find(saved), consent.claims) == ([], [])
    (warning,) = warnings
    assert ".mcp.json" in warning and problem in warning


@pytest.mark.parametrize("saved", ["", "\ufeff\r\n", "{}", '{"mcpServers": {}}'])
async def test_an_empty_file_asks_nothing(find, consent, warnings, saved):
    assert (await find(saved), consent.claims, warnings) == ([], [], [])


async def test_a_fifo_is_not_opened(find, project, warnings):
    os.mkfifo(project / ".mcp.json")
    assert await find() == [] and "not a regular file" in warnings[0]
