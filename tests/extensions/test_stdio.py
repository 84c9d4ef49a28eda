"""Servers that hi runs: how they start, fail and end."""

import json
import os
import shlex
import signal
import sys
from dataclasses import replace

import pytest
import trio

from hi.config.keys import Keys
from hi.tools.mcp import process
from hi.tools.mcp.hub import State, Status
from hi.tools.mcp.server import Program, Server
from hi.tools.tool import ToolError
from tests.agent.helpers import fill, has_ended, is_running, pid_in
from tests.extensions.helpers import command, connected, heard, scripted, until

SECRET = "tok-4f9a77c1e2"


def shell(script, **settings):
    return Server("s", Program("sh", ("-c", script)), **settings)


def pids(project):
    path = project / "pids"
    return [int(word) for word in path.read_text().split()] if path.exists() else []


async def test_a_call_reaches_the_tool_and_the_status_counts_tools(workspace):
    async with connected(workspace, scripted(script={"tools": ["b", "a"]})) as mcp:
        assert mcp.hub.status == [Status("s", State.STARTING, 0)]
        answer = json.loads(await mcp.call("s_b", word="größe"))
        assert (answer["tool"], answer["arguments"]) == ("b", {"word": "größe"})
        assert mcp.hub.status == [Status("s", State.CONNECTED, 2)]
    assert mcp.warnings == []


async def test_a_noisy_server_with_a_huge_result_leaves_the_screen_alone(workspace, capfd):
    async with connected(workspace, scripted(script={"noisy": True})) as mcp:
        assert await mcp.call("s_do", size=5_000_000) == "x" * 5_000_000
    assert (mcp.warnings, *capfd.readouterr()) == ([], "", "")


async def test_a_message_without_end_stops_the_server(workspace, monkeypatch):
    monkeypatch.setattr(process, "MOST_MESSAGE_BYTES", 1 << 20)
    async with connected(workspace, scripted()) as mcp:
        assert "a message of over 1 MiB" in await mcp.error("s_do", size=2 << 20)


async def test_half_a_surrogate_pair_stops_nothing(workspace):
    cut = {"tools": [{"name": "do", "description": "cut \ud83d"}]}
    async with connected(workspace, scripted(script=cut)) as mcp:
        assert (await mcp.tools())["s_do"].spec.description == "cut ?"
        assert json.loads(await mcp.call("s_do", word="\ud83d"))["arguments"] == {"word": "?"}


async def test_a_server_with_only_the_newer_protocol_works(workspace):
    async with connected(workspace, scripted(script={"speaks": ["2026-07-28"]})) as mcp:
        assert json.loads(await mcp.call("s_do"))["tool"] == "do"


async def test_an_older_server_is_never_sent_what_it_would_ignore(workspace):
    async with connected(workspace, scripted()) as mcp:
        await mcp.call("s_do")
    assert heard(workspace, "server/discover") == []


@pytest.mark.parametrize("script", [{"speaks": ["2031-01-01"]}, {"version": "2031-01-01"}])
async def test_a_mismatch_of_versions_is_named(workspace, script):
    async with connected(workspace, scripted(script=script)) as mcp:
        assert "2031-01-01" in await mcp.failure()


@pytest.mark.parametrize(
    ("program", "problem"),
    [
        (Program("absent"), "cannot be started: absent: No such file or directory"),
        (
            Program("npx -y thing --token abc"),
            "cannot be started: npx ...: No such file or directory; its arguments belong in `args`",
        ),
        (Program("sh", cwd="/absent"), "cannot be started: /absent: No such file or directory"),
        (Program("sh", ("a\0b",)), "failed: embedded null byte"),
        (Program("true"), "exited with status 0"),
        (Program("sh", ("-c", "kill -9 $$")), "was killed by signal 9"),
        (
            Program("sh", ("-c", r"printf 'Error: \033[2Jno db\n  at x\nNode v2\n' >&2; exit 3")),
            "exited with status 3: Error: [2Jno db",
        ),
    ],
)
async def test_a_server_that_cannot_start_only_warns(workspace, program, problem):
    async with connected(workspace, Server("bad", program), scripted()) as mcp:
        assert list(await mcp.tools()) == ["s_do"]
        assert mcp.warnings == [f"MCP server bad {problem}"]
        assert mcp.hub.status[0] == Status("bad", State.FAILED, 0, problem)


async def test_a_server_that_never_answers_is_given_up(workspace):
    silent = shell("echo $$ > pids; exec sleep 300", start_timeout_secs=0.5)
    async with connected(workspace, silent) as mcp:
        assert "was not ready within 0.5 s" in await mcp.failure()
        assert not is_running(pid_in(workspace.root / "pids"))


async def test_a_warning_shows_no_secret(workspace):
    script = 'echo "Error: $DB $DB_PASSWORD $GITHUB_TOKEN ${1#*=} in $MODE" >&2'
    variables = {"DB": "postgres://ann:pw@db/main", "DB_PASSWORD": "hunter2", "MODE": "test"}
    program = Program("sh", ("-c", script, "sh", "--api-key=abcdef"), variables)
    workspace = replace(workspace, env={**workspace.env, "GITHUB_TOKEN": SECRET})
    async with connected(workspace, Server("s", program)) as mcp:
        assert (await mcp.failure()).endswith(f"Error: {'[hidden key] ' * 4}in test")


async def test_a_server_gets_no_provider_key_unless_its_settings_pass_it(workspace):
    keyed = {**workspace.env, "OPENAI_API_KEY": SECRET, "COPY": SECRET, "PLAIN": "1"}
    workspace = replace(workspace, env=keyed, keys=Keys([SECRET]))
    servers = scripted("a"), scripted("b", variables={"OPENAI_API_KEY": SECRET})
    async with connected(workspace, *servers) as mcp:
        without, given = [json.loads(await mcp.call(f"{n}_do", environment=True)) for n in "ab"]
    assert SECRET not in without.values() and given["OPENAI_API_KEY"] == SECRET
    assert (without["PLAIN"], without["HOME"]) == ("1", keyed["HOME"])


async def test_a_command_is_found_from_the_project_and_runs_in_its_cwd(workspace):
    fill(workspace.root, {"sub/run": f"#!/bin/sh\nexec {shlex.join(command())}\n"})
    (workspace.root / "sub/run").chmod(0o755)
    servers = Server("a", Program("sub/run")), Server("b", Program("./run", cwd="sub"))
    async with connected(workspace, *servers) as mcp:
        seen = [json.loads(await mcp.call(f"{n}_do", environment=True))["PWD"] for n in "ab"]
    assert seen == [str(workspace.root), str(workspace.root / "sub")]


async def test_a_call_that_times_out_is_cancelled_and_the_server_stays(workspace):
    async with connected(workspace, scripted(timeout_secs=1)) as mcp:
        assert "did not answer within 1 s" in await mcp.error("s_do", hang=True)
        (cancelled,) = await until(lambda: heard(workspace, "notifications/cancelled"))
        assert cancelled["params"]["requestId"] == heard(workspace, "tools/call")[0]["id"]
        assert mcp.hub.status[0].state is State.CONNECTED


async def test_calls_overlap_and_a_cancelled_one_is_withdrawn(workspace):
    async with connected(workspace, scripted()) as mcp:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: mcp.call("s_do", hang=True))
            await until(lambda: heard(workspace, "tools/call"))
            assert await mcp.call("s_do", size=1) == "x"
            nursery.cancel_scope.cancel()
        assert await mcp.call("s_do", size=2) == "xx"
        assert len(heard(workspace, "notifications/cancelled")) == 1


async def test_a_crash_is_reported_and_the_tools_go(workspace):
    async with connected(workspace, scripted()) as mcp:
        (tool,) = await mcp.hub.tools()
        problem = "MCP server s exited with status 1: out of luck"
        assert await mcp.error("s_do", exit="out of luck") == f"{problem}; the call may have run"
        assert (mcp.warnings, await mcp.hub.tools()) == ([problem], [])
        with pytest.raises(ToolError, match="exited with status 1"):
            await tool.run({})
    assert len(pids(workspace.root)) == 1


async def test_respawn_starts_it_again_once_and_repeats_no_call(workspace):
    async with connected(workspace, scripted(respawn=True)) as mcp:
        await mcp.error("s_do", exit="crash")
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(mcp.call, "s_do")
        assert (len(pids(workspace.root)), len(heard(workspace, "tools/call"))) == (2, 4)

        os.kill(pids(workspace.root)[-1], signal.SIGKILL)
        await until(lambda: mcp.hub.status[0].state is State.FAILED)
        assert json.loads(await mcp.call("s_do"))["pid"] == pids(workspace.root)[2]


async def test_a_crash_is_noticed_although_a_child_holds_the_pipes(workspace):
    server = shell(f"sleep 300 & echo $! >> pids; exec {shlex.join(command())}")
    async with connected(workspace, server) as mcp:
        with trio.fail_after(30):
            assert "exited with status 1: crash" in await mcp.error("s_do", exit="crash")
        assert all(map(has_ended, pids(workspace.root)))


STUBBORN = shlex.join(command(stubborn=True))
WRAPPERS = {
    "waits": f"{STUBBORN}; true",
    "leaves a child": f"sleep 300 & echo $! >> pids; exec {shlex.join(command())}",
}
if sys.platform == "linux":
    WRAPPERS["leaves the group"] = f"setsid {STUBBORN}; true"


@pytest.mark.parametrize("wrapper", WRAPPERS)
async def test_no_process_is_left_after_leaving(workspace, wrapper):
    async with connected(workspace, shell(WRAPPERS[wrapper])) as mcp:
        await mcp.call("s_do")
        assert all(map(is_running, pids(workspace.root)))
    assert all(map(has_ended, pids(workspace.root))) and mcp.warnings == []


async def test_no_process_is_left_after_a_cancellation_during_the_start(workspace):
    with trio.CancelScope() as scope:
        async with connected(workspace, scripted(script={"stubborn": True, "gate": "no"})) as mcp:
            (pid,) = await until(lambda: pids(workspace.root))
            scope.cancel()
            await mcp.tools()
    assert scope.cancelled_caught and not is_running(pid) and mcp.warnings == []


async def test_an_error_in_the_body_comes_out_as_it_went_in(workspace):
    error = KeyError("mine")
    with pytest.RaisesGroup(pytest.RaisesExc(check=lambda caught: caught is error)):
        async with connected(workspace, scripted()) as mcp:
            await mcp.tools()
            raise error
    assert not is_running(*pids(workspace.root))
