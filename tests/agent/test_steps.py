"""The order of a step's calls, and what stops a turn that goes nowhere."""

import json
from dataclasses import replace

import pytest
import trio

from hi import api
from hi.agent.launch import Launcher
from hi.agent.task import Task
from hi.agent.turn import run_turn
from hi.config.keys import Keys
from hi.config.options import Options
from hi.tools.tool import Parameter, declare
from hi.tools.toolbox import Toolbox
from tests.agent.helpers import fill
from tests.agent.server import call, calls, say


@pytest.fixture
def run(server, project, env, events):
    options = {"base_url": server.url, "model": "m", "folder": project, "env": env}
    return lambda task="go", **more: api.run(task, on_event=events.append, **options, **more)


@pytest.mark.parametrize(
    ("parallel", "expected"),
    [("true", "a( b( )b )a W( )W c( )c"), ("false", "a( )a b( )b W( )W c( )c")],
)
async def test_neighbours_that_only_read_overlap_and_results_keep_their_order(
    server, project, env, parallel, expected
):
    fill(project, {"hi.toml": f"agent.parallel_tools = {parallel}"})
    log, a_began, b_ended = [], trio.Event(), trio.Event()

    async def work(name):
        if name == "b":
            await a_began.wait()
        log.append(f"{name}(")
        a_began.set()
        if name == "a" and parallel == "true":
            await b_ended.wait()
        log.append(f"){name}")
        if name == "b":
            b_ended.set()
        return name

    name = [Parameter("name", str)]
    tools = [declare("look", "", name, work, is_read_only=True), declare("do", "", name, work)]
    server.will(calls(*(("do" if n == "W" else "look", {"name": n}) for n in "abWc")), say("ok"))
    launcher = Launcher(project, env, Options(model="m", base_url=server.url), Keys(), print)
    await launcher.load()
    async with launcher.open_agent() as agent:
        toolbox = Toolbox(agent.workspace, tools, agent.config)
        with trio.fail_after(60):
            await run_turn(replace(agent, toolbox=toolbox), Task("go"))
    assert " ".join(log) == expected
    assert [each["content"] for each in server.requests[-1]["messages"][-4:]] == list("abWc")


def test_edits_to_one_file_by_any_name_land_in_order_before_a_command(run, server, project):
    fill(project, {"a.py": "0\n"})
    (project / "link.py").symlink_to("a.py")
    names = ["a.py", "./a.py", "link.py", str(project / "a.py"), "a.py"]
    edits = [
        ("edit", {"path": name, "old_text": str(n), "new_text": str(n + 1)})
        for n, name in enumerate(names)
    ]
    server.will(calls(*edits, ("bash", {"command": "cat a.py"})), say("ok"))
    assert run().report["changed_files"] == ["a.py"] and server.last_said() == "5"


def test_a_model_that_repeats_a_failing_call_is_told_and_then_stopped(run, server, events):
    server.will(*[call("read", path="absent"), call("list")] * 4, call("read", path="absent"))
    assert "kept repeating" in run(verify="false").error and server.replies == []
    told = ["failed 3 times" in json.dumps(request) for request in server.requests]
    assert told == [False] * 5 + [True] * 4
    assert events[-2]["reason"] == "repeating"


def test_a_test_that_still_fails_after_each_change_is_no_repeat(run, server):
    for n in range(6):
        server.will(call("write", path="a", content=str(n)), call("bash", command="false"))
    server.will(say("I give up."))
    assert run().ok and "times" not in json.dumps(server.requests[-1]["messages"])


@pytest.mark.parametrize(
    ("task", "options", "cap"),
    [
        ("review the parser", {}, 80),
        ("fix the parser", {"tool_mode": "read-only"}, 80),
        ("fix the parser", {}, 120),
        ("the parser, please", {}, 200),
        ("review the parser", {"max_steps": 90}, 90),
    ],
)
def test_the_cap_on_steps_follows_the_kind_of_task(run, server, task, options, cap):
    server.will(*[call("record_decision", decision="go on")] * 201)
    assert run(task, **options).report["steps"] == cap


def test_a_plan_is_shown_and_a_wrong_one_explained(run, server, events):
    plan = [{"step": "read", "status": "completed"}, {"step": "fix", "status": "in progress"}]
    server.will(
        call("update_plan", plan=plan), call("update_plan", plan=[{"status": "?"}]), say("ok")
    )
    assert run().ok and "pending, in_progress, completed" in server.last_said()
    assert [event["plan"] for event in events if event["type"] == "plan"] == ["[x] read\n[>] fix"]


def test_the_first_request_with_every_tool_is_small(run, server):
    server.will(say("ok"))
    run("fix the failing tests", verify="true")
    assert len(server.requests[0]["tools"]) == 16
    assert int(server.headers[0]["Content-Length"]) <= 8000


def test_a_failing_command_may_have_changed_something(run, server):
    for n in range(6):
        server.will(call("bash", command=f"echo {n} > a && false"), call("bash", command="false"))
    server.will(say("I give up."))
    assert run().ok
