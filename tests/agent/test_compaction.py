"""The conversation is kept within the window, rarely, and without losing what matters."""

import json
from itertools import pairwise

import pytest

from hi import api
from hi.agent.context import pruning
from hi.config.schema import CompactionSettings
from hi.llm.messages import Message, Role, ToolCall, ToolResult
from tests.agent.helpers import fill, the_error
from tests.agent.server import call, calls, chunk, refuse, say, stream

WINDOW = 20_000
TASK = "Port the parser. Never touch vendor/."


class Model:
    """Plays `steps`, counts tokens by size, overflows at WINDOW, and writes summaries."""

    def __init__(self, server, *steps, summary=None):
        self.server, self.steps, self.summary = server, list(steps), summary
        self.turns, self.summaries = [], []
        server.will(*[self.answer] * 300)

    def answer(self):
        request = self.server.requests[-1]
        tokens = len(json.dumps(request)) // 4
        if tokens > WINDOW:
            return refuse(400, f"This model's maximum context length is {WINDOW} tokens")
        if "tools" not in request:
            self.summaries.append(request["messages"][-1]["content"])
            return self.summary or say(f"summary {len(self.summaries)} " + "wordy " * 5000)
        self.turns.append(request)
        reply = self.steps.pop(0)
        counted = stream({"usage": {"prompt_tokens": tokens}}, "[DONE]")
        return type(reply)(reply.pieces[:-2] + counted.pieces)

    @property
    def rewrites(self):
        """The requests that do not just add to the one before."""
        return [
            new
            for old, new in pairwise(self.turns)
            if not json.dumps(new["messages"]).startswith(json.dumps(old["messages"])[:-1])
            or old["tools"] != new["tools"]
        ]


@pytest.fixture
def run(server, project, env, events):
    def run(task=TASK, **options):
        options = {"base_url": server.url, "model": "m", "context_window": WINDOW} | options
        return api.run(task, folder=project, env=env, on_event=events.append, **options)

    return run


def reads(project, count, lines=40):
    fill(project, {f"f{n}": f"file {n} {'x' * 40}\n" * lines for n in range(count)})
    return [call("read", path=f"f{n}") for n in range(count)]


def musings(count):
    """Steps whose bulk is the model's own, which only a summary can shorten."""
    return [call("bash", command="true", saying=f"thought {n} " * 400) for n in range(count)]


def warnings(events):
    return [event["message"] for event in events if event["type"] == "warning"]


def test_each_request_extends_the_last_but_for_rare_large_prunes(run, server, project):
    model = Model(server, *reads(project, 30), say("Done."))
    assert run().ok and not model.summaries
    assert 1 <= len(model.rewrites) <= 3
    *older, newest = (m["content"] for m in model.rewrites[0]["messages"] if m["role"] == "tool")
    assert "dropped" in older[0] and newest.count("\n") == 39
    assert max(len(json.dumps(request)) for request in model.turns) < 0.6 * WINDOW * 4


def test_nothing_is_shortened_where_that_is_switched_off(run, server, project):
    model = Model(server, *reads(project, 50))
    assert run(no_auto_compact=True).report["provider_error_kind"] == "overflow"
    assert model.rewrites == model.summaries == []


def test_the_budget_stands_in_for_a_larger_window(run, server, project):
    fill(project, {"hi.toml": f"agent.budget_tokens = {WINDOW}"})
    model = Model(server, *reads(project, 30), say("Done."))
    assert run(context_window=10**6).ok and model.rewrites


def test_three_summaries_in_one_task_keep_what_matters_and_stay_bounded(run, server, project):
    notes = calls(
        ("update_plan", {"plan": [{"step": "port the lexer", "status": "Done"}]}),
        ("record_decision", {"decision": "use tabs", "reason": "the user does"}),
    )
    model = Model(server, notes, say("Done."), *musings(45), say("Done."))
    result = run(verify="echo expected 4, got $((2 + 3)); false", max_verify=1)

    assert result.report["check"] == "failed" and len(model.summaries) >= 3
    recap = model.turns[-1]["messages"][1]["content"]
    for kept in (TASK, "[x] port the lexer", "use tabs Reason: the user does", "expected 4, got 5"):
        assert recap.count(kept) == 1
    assert f"summary {len(model.summaries)}" in recap and len(recap) < 0.15 * WINDOW * 4
    assert "summary 1" in model.summaries[1]
    assert len(server.requests) == len(model.turns) + len(model.summaries)  # none overflowed
    assert result.report["output_tokens"] == 10 * len(model.summaries)


@pytest.mark.parametrize("failure", [say(""), say("half", finish="length"), refuse(400, "no")])
def test_a_summary_that_fails_loses_nothing_and_is_told(run, server, events, failure):
    model = Model(server, *musings(14), say("Done."), summary=failure)
    assert run().ok and model.rewrites == []
    assert 1 <= len(model.summaries) <= 3 and "not summarized" in warnings(events)[0]


def test_one_message_over_the_window_stops_clearly_and_spoils_no_later_turn(run, server):
    model = Model(server, say("Hello."))
    result = run("word " * WINDOW)
    assert "maximum context length" in result.error and len(server.requests) == 1
    assert run("hello", continue_latest=True).ok and len(model.summaries) == 1


def test_one_result_over_the_window_is_clipped(run, server, project):
    fill(project, {name: f"{name * 120}\n" * 240 for name in "abc"})
    model = Model(server, calls(*(("read", {"path": name}) for name in "abc")), say("Done."))
    assert run().ok and all("left out" in m["content"] for m in model.turns[-1]["messages"][-3:])


def test_a_window_that_nobody_states_is_learnt_from_an_overflow(run, server):
    model = Model(server, *musings(40), say("Done."))
    assert run(context_window=None).ok
    assert len(server.requests) - len(model.turns) - len(model.summaries) == 1


def test_an_oversized_resume_is_summarized_once_and_that_is_kept(run, server):
    server.will(*musings(60), say("Done."))
    assert run(context_window=10**6).ok
    model = Model(server, say("Two."), say("Three."))
    assert run("second", continue_latest=True).ok and run("third", continue_latest=True).ok
    assert len(model.summaries) == 1 and model.rewrites == []
    assert TASK in model.turns[0]["messages"][1]["content"]
    assert model.turns[0]["messages"][-1]["content"] == "second"


@pytest.mark.parametrize("beside", [[], [("bash", {"command": "echo unseen"})]])
def test_the_model_is_nudged_once_and_can_compress_by_itself(run, server, beside):
    own = calls(("compress", {"summary": "The lexer is ported, and the parser is next."}), *beside)
    model = Model(server, *musings(12), own, say("Done."))
    assert run().ok and not model.summaries
    assert json.dumps(model.turns[-2]).count("call compress") == 1
    _, recap, *rest = model.turns[-1]["messages"]
    assert TASK in recap["content"] and "the parser is next" in recap["content"]
    assert [message["content"] for message in rest[2:]] == ["unseen"] * len(beside)


@pytest.mark.parametrize(
    ("kind", "summaries", "steps_kept"), [("elide", 0, 8), ("hybrid", 1, 2), ("full", 1, 0)]
)
def test_each_kind_of_compaction_can_be_asked_for(hi, server, project, kind, summaries, steps_kept):
    model = Model(server, *reads(project, 8), say("Done."), say("Again."), summary=say("In short."))
    hi(TASK)
    assert hi("-c", "--compact", kind).returncode == 0
    hi("-c", "again")
    before, after = (json.dumps(request["messages"]) for request in model.turns[-2:])
    assert len(after) < 0.6 * len(before) and TASK in after
    assert (len(model.summaries), after.count('"tool_calls"')) == (summaries, steps_kept)


def test_compacting_twice_has_nothing_new_and_keeps_the_summary(hi, server):
    server.will(say("Done."), say("In short."), say("Again."))
    hi(TASK)
    hi("-c", "--compact", "full")
    assert "nothing new" in the_error(hi("-q", "-c", "--compact", "full"), 1)
    hi("-c", "again")
    assert "In short." in server.last_said()


def test_what_a_model_signed_survives_pruning_and_resuming(run, server, project):
    thought = stream(chunk(reasoning_content="mine")).pieces
    steps = [type(step)(thought + step.pieces) for step in reads(project, 20)]
    model = Model(server, *steps, say("Done."), say("Again."))
    assert run().ok and run("again", continue_latest=True).ok and model.rewrites
    own = [m for m in model.turns[-1]["messages"] if "tool_calls" in m]
    assert [m["reasoning_content"] for m in own] == ["mine"] * 20


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, "__ccd"),
        ({"dedup": False}, "a_ccd"),
        ({"purge_errors_after": 0}, "_bccd"),
    ],
)
def test_repeats_and_old_errors_are_dropped_as_configured(settings, kept):
    outcomes = [("a", "a", False), ("b", "b", True), ("c", "c", True), ("x", "c", False)]
    messages = []
    for path, letter, is_error in [*outcomes, ("y", "d", False), ("a", "a", False)]:
        messages.append(Message(Role.ASSISTANT, (ToolCall("id", "read", {"path": path}),)))
        messages.append(Message(Role.USER, (ToolResult("id", letter * 999, is_error),)))
    texts = [
        m.results[0].text for m in pruning.tidy(messages, CompactionSettings(**settings))[1::2]
    ]
    assert "".join(text[0] if len(text) == 999 else "_" for text in texts) == kept + "a"
