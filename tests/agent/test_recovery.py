"""What a turn does when the model fails, overflows, stalls or costs too much."""

import json

import pytest

from hi import api
from tests.agent.helpers import BROKEN, FIXED, TEST, fenced, fill, the_error
from tests.agent.server import call, chunk, refuse, say, stream

OVERFLOW = refuse(400, "This model's maximum context length is 4000 tokens.")


@pytest.fixture
def config(server, spare, tmp_path):
    (tmp_path / "own.toml").write_text(f"""
        default_profile = "main"
        profiles.main = {{ base_url = "{server.url}", model = "m" }}
        profiles.spare = {{ base_url = "{spare.url}", model = "s" }}
        retry = {{ max_retries = 1, base_delay_ms = 1 }}
        prices.priced = {{ input = 1000, output = 10000, cached = 500 }}
    """)
    return tmp_path / "own.toml"


@pytest.fixture
def run(config, project, env, events):
    return lambda task="go", **options: api.run(
        task, folder=project, env=env, config=config, on_event=events.append, **options
    )


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def test_a_fallback_is_announced_and_goes_on_with_the_work(hi, config, server, spare, project):
    hi.env["HI_API_KEY"] = "sk-for-the-first"
    server.will(call("bash", command="echo x >> log"), *[refuse(503, "overloaded")] * 2)
    spare.will(say("Done."))
    done = hi("-q", "--config", config, "--fallback", "spare", "go")

    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "overloaded; falling back to s (openai)" in done.stderr
    assert (project / "log").read_text() == "x\n"
    assert [each["role"] for each in spare.requests[0]["messages"]][-2:] == ["assistant", "tool"]
    assert "Authorization" in server.headers[0] and "Authorization" not in spare.headers[0]
    assert (hi.report["model"], hi.report["fallbacks_used"]) == ("s", ["openai/s"])
    assert hi.report["provider_error_kind"] is None


@pytest.mark.parametrize(
    "refusal", [refuse(402, "no credit"), refuse(429, "gone", code="insufficient_quota"), OVERFLOW]
)
def test_what_waiting_cannot_mend_falls_back_at_once(run, server, spare, refusal):
    server.will(refusal)
    spare.will(say("Done."))
    assert run(fallback=["spare"]).answer == "Done."


def test_when_all_fail_the_last_error_is_reported(run, server, spare, events):
    server.will(refuse(401, "who?"))
    spare.will(*[refuse(429, "later")] * 2)
    result = run(fallback=["spare"])
    assert (result.ok, result.report["provider_error_kind"]) == (False, "rate_limit")
    assert "who?" in of_type(events, "fallback")[0]["message"]


def test_a_small_fallback_starts_again_in_its_own_style(run, server, spare, project):
    fill(project, {"calc.py": BROKEN, "test_calc.py": TEST})
    server.will(refuse(401, "who?"))
    spare.lists_model(n_params=10**9, tools=False)
    spare.will(say(fenced(FIXED)))
    result = run("fix the tests", fallback=["spare"], auto_verify=True)
    assert result.ok and "tools" not in spare.requests[0]
    assert (result.report["style"], result.report["tool_mode_effective"]) == ("lean", "chat-only")


def test_an_engine_that_cannot_start_hands_over(run, spare, project):
    spare.will(say("Done."))
    assert run(model=str(project / "absent.gguf"), fallback=["spare"]).answer == "Done."


def test_an_overflow_is_shortened_to_the_stated_window_and_sent_once_more(run, server, project):
    fill(project, {"a": "old line\n" * 200, "b": "x" * 1500 + "\n", "c": ("y" * 99 + "\n") * 240})
    reads = [call("read", path=name) for name in "abc"]
    overflow = refuse(400, "This model's maximum context length is 6000 tokens.")
    server.will(*reads, overflow, say("Done."), *reads, overflow, overflow)
    assert run("the task").ok
    before, after = (request["messages"] for request in server.requests[-2:])
    assert len(json.dumps(after)) < 6000 * 3 < len(json.dumps(before))
    assert [m for m in before if m["role"] != "tool"] == [m for m in after if m["role"] != "tool"]
    assert run().report["provider_error_kind"] == "overflow" and server.replies == []


def test_a_limit_on_tokens_per_minute_shortens_nothing(run, server, project):
    fill(project, {"a": "line\n" * 200})
    too_fast = refuse(429, "Request too large: tokens per min (TPM). The prompt is too long")
    server.will(call("read", path="a"), too_fast, say("Done."))
    assert run().ok and server.requests[1] == server.requests[2]


def test_a_simpler_shape_is_kept_and_reported_unless_strict(run, server):
    unknown = refuse(400, "Unrecognized request argument supplied: stream_options")
    server.will(unknown, call("bash", command="true"), say("Done."), unknown)
    assert run().report["compat_fallbacks_used"] == ["no_stream_options"]
    assert ["stream_options" in request for request in server.requests] == [True, False, False]
    assert run(compat="strict").report["provider_error_kind"] == "unsupported"


def test_a_lost_effort_is_told_even_when_quiet(hi, server):
    server.will(refuse(400, "Unsupported parameter: reasoning_effort"), say("Done."))
    done = hi("-q", "-t", "high", "go")
    assert done.returncode == 0 and "does not take the effort" in done.stderr


def test_a_call_written_as_text_runs(run, server, project):
    written = '<tool_call>{"name": "write", "arguments": {"path": "a", "content": "b"}}</tool_call>'
    server.will(say(written), say('{"name": "teleport", "arguments": {}}'), say("Done."))
    assert run().answer == "Done." and (project / "a").read_text() == "b"
    assert "does not run" in server.last_said()


@pytest.mark.parametrize(
    ("text", "mode"), [("", "auto"), ("<tool_call>{oops</tool_call>", "auto"), ("No.", "required")]
)
def test_a_model_that_will_not_act_is_asked_again_and_is_no_success(
    run, server, events, text, mode
):
    server.will(*[say(text)] * 3)
    assert not run(tool_mode=mode).ok and server.replies == []
    assert of_type(events, "finished")[0]["reason"] == "unusable"


def test_a_tool_is_required_only_until_one_is_called(run, server):
    server.will(call("bash", command="true"), say("Done."))
    assert run(tool_mode="required").report["tool_mode_effective"] == "required"
    assert [request.get("tool_choice") for request in server.requests] == ["required", None]


@pytest.mark.parametrize("mode", ["chat-only", "read-only"])
def test_a_mode_that_may_not_write_cannot_in_either_style(run, server, project, mode):
    fill(project, {"calc.py": BROKEN})
    server.will(call("write", path="calc.py", content=""), call("bash", command="rm calc.py"))
    server.will(say("I cannot."), say(fenced(FIXED)))
    assert run("fix calc.py", tool_mode=mode, verify="false").report["rounds"] == 0
    assert run("fix calc.py", tool_mode=mode, style="lean").answer == fenced(FIXED)
    assert (project / "calc.py").read_text() == BROKEN
    offered = {tool["function"]["name"] for tool in server.requests[0].get("tools", ())}
    assert ("read" in offered) == (mode == "read-only") and not offered & {"write", "edit", "bash"}


def test_the_cost_is_shown_and_stops_the_run(hi, config, server):
    server.will(*[call("bash", command="true")] * 2)
    done = hi("--config", config, "-m", "priced", "--max-cost", "0.30", "go")
    assert done.returncode == 1 and "stopped at --max-cost, with $0.36 spent" in done.stderr
    assert " ctx · $0.36]" in done.stderr and hi.report["cost"] == 0.36


def test_a_cost_that_the_endpoint_reports_outranks_the_prices(run, server):
    server.will(stream(chunk("stop", content="Done."), {"usage": {"prompt_tokens": 9, "cost": 2}}))
    assert run(model="priced").report["cost"] == 2


def test_a_limit_on_a_cost_that_is_not_known_is_never_ignored(hi, run, server):
    server.will(call("bash", command="true"))
    result = run(max_cost=5)
    assert "reports no cost" in result.error and result.report["cost"] is None
    assert "[prices." in the_error(hi("--provider", "anthropic", "--max-cost", "5", "go"), 2)
    assert len(server.requests) == 1
