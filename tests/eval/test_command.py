"""The real `hi-eval`, running the real `hi` on a scripted model, or a command line in its place."""

import json
import signal
from xml.etree import ElementTree

import pytest

from hi.cli.eval import main
from tests.agent.helpers import eventually, fenced, fill, has_ended, pid_in
from tests.agent.server import refuse, say
from tests.eval.conftest import ADD, OVERFITTED, RIGHT, SOLVE, writes

KEY = "sk-0123456789abcdef0123"


def test_each_config_runs_through_hi_and_is_scored_by_ground_truth(hi_eval, add_task, server):
    add_task(prompt="-n: make add.sh add, as @add.sh $(should)")
    hi_eval.env["HI_API_KEY"] = KEY
    server.will(*writes(OVERFITTED), *writes("echo (\n"), *writes(f"{RIGHT}# {KEY}\n"))
    server.will(*writes(RIGHT))
    done = hi_eval("--configs", "baseline,verify,best-of-1")

    assert done.returncode == 0, done.stderr
    assert server.last_said(0) == "-n: make add.sh add, as @add.sh $(should)"
    assert "secret" not in json.dumps(server.requests)
    wanted = "config", "outcome", "claimed_green", "rounds", "total_tokens", "changed_files"
    assert [tuple(each[name] for name in wanted) for each in hi_eval.records] == [
        ("baseline", "failed_hidden", False, 0, 220, ["add.sh"]),
        ("verify", "solved", True, 1, 440, ["add.sh"]),
        ("best-of-1", "solved", True, 0, 220, ["add.sh"]),
    ]
    home = hi_eval.out / "tasks/add/verify/1"
    assert json.loads((home / "run.json").read_text()) == hi_eval.records[1]
    assert "round 1 of 2" in (home / "output.txt").read_text()
    transcript = (home / "transcript.txt").read_text()
    assert (transcript.count("--- system"), transcript.count("It is done.")) == (1, 2)
    assert "--- call bash" in (home / "../../best-of-1/1/transcript.txt").read_text()
    assert f"+{RIGHT}+# [hidden key]\n" in (home / "changes.diff").read_text()
    assert "baseline: 1 of 1 green run with hidden tests failed them" in done.stdout
    assert "| verify | 1.0 / 1 |" in (hi_eval.out / "summary.md").read_text()
    assert ElementTree.parse(hi_eval.out / "summary.svg").getroot().tag.endswith("svg")
    assert list((hi_eval.folder / "temp").iterdir()) == []
    assert not (hi_eval.folder / "home/.local").exists()


def test_what_hi_takes_back_or_gives_up_on_is_its_own_failure(hi_eval, add_task, server):
    add_task("a")
    add_task(
        "b", {"fixture/x": "", "fixed/x": "1"}, prompt="Fix it.", verify="[ -s x ]", score=None
    )
    add_task("c", verify="no-such-runner")
    server.will(say(fenced(f"if then\n{RIGHT}", "sh")))
    hi_eval("--configs", "verify", "--jobs", "3", "--", "--style", "lean", "--max-verify", "0")

    assert sorted((each["task"], each["outcome"]) for each in hi_eval.records) == [
        ("a", "compile_error"),
        ("b", "unchanged"),
        ("c", "setup_error"),
    ]


def test_a_provider_failure_is_not_counted_and_is_tried_again(
    in_process, hi_eval, add_task, server
):
    add_task()
    server.will(refuse(401, "no such key"), say("I would rather not."))
    done = hi_eval("--configs", "baseline")

    assert done.returncode == 1
    assert "no such key" in done.stderr
    assert done.stdout.strip() == "baseline: not counted: 1 provider error"
    assert [each["provider_error_kind"] for each in hi_eval.records] == ["auth"]

    assert in_process("--configs", "baseline")[0] == 0
    assert [each["outcome"] for each in hi_eval.records] == ["unchanged"]


def test_a_provider_failure_in_one_attempt_is_not_the_models(hi_eval, add_task, server):
    add_task()
    server.will(refuse(401, "no such key"), say("I would rather not."))
    hi_eval("--configs", "best-of-2", "--", "--max-verify", "0")

    (record,) = hi_eval.records
    assert (record["outcome"], record["provider_error_kind"]) == ("provider_error", "auth")
    assert "no such key" in record["error"]


def test_the_users_key_and_ignore_file_have_no_part_in_scoring(in_process, hi_eval, add_task):
    add_task(verify='[ -z "$MINE" ] && sh test_add.sh')
    hi_eval.env["MINE"] = KEY
    own = {"hi/config.toml": 'profiles.other.api_key_env = "MINE"', "git/ignore": "sum.sh"}
    fill(hi_eval.folder / "home/.config", own)
    agent = f"{SOLVE}; mv add.sh sum.sh; echo '. ./sum.sh' > add.sh"
    assert in_process(*hi_eval.with_agents(agent=agent))[0] == 0
    assert [each["outcome"] for each in hi_eval.records] == ["solved"]


def test_another_agent_gets_the_task_as_text_and_can_report(hi_eval, add_task, server):
    add_task("a", prompt="$(touch x) `y`", timeout=45)
    add_task("b", tags=["set-aside"])
    told = 'echo "$HI_EVAL_PROMPT|$HI_EVAL_VERIFY|$HI_EVAL_TIMEOUT|$HI_MODEL|$HI_BASE_URL|$*"; ls'
    report = """echo '{"total_tokens": 7, "verify_passed": true, "steps": "x"}' >$HI_EVAL_REPORT"""
    cheat = f"echo true > test_add.sh; {report}"
    done = hi_eval(*hi_eval.with_agents(honest=f"{told}; {SOLVE}", cheat=cheat), "--jobs", "2")

    assert (hi_eval.out / "tasks/a/honest/1/output.txt").read_text().splitlines() == [
        f"$(touch x) `y`|sh test_add.sh|45|m|{server.url}|add.sh",
        *("add.sh", "test_add.sh"),
    ]
    cheated = json.loads((hi_eval.out / "set-aside/b/cheat/1/run.json").read_text())
    assert (cheated["outcome"], cheated["changed_tests"]) == ("logic_error", ["test_add.sh"])
    assert (cheated["total_tokens"], cheated["steps"]) == (7, None)
    titles = [line for line in done.stdout.splitlines() if line.endswith(("task", "tasks"))]
    assert titles == ["Not set aside: 1 task", "Set aside: 1 task", "All: 2 tasks"]
    assert "cheat: 2 runs claimed a pass that did not hold" in done.stdout


def test_an_agent_that_hangs_or_wrecks_its_copy_has_failed(in_process, hi_eval, add_task, tmp_path):
    add_task()
    agents = hi_eval.with_agents(
        hangs=f"echo $$ > {tmp_path}/pid; sleep 600", wrecks="cd .. && mv project elsewhere"
    )
    assert in_process(*agents, "--timeout", "1", "--jobs", "2")[0] == 0
    outcomes = {each["config"]: each["outcome"] for each in hi_eval.records}
    assert outcomes == {"hangs": "timeout", "wrecks": "logic_error"}
    assert has_ended(pid_in(tmp_path / "pid"))


def test_a_killed_agent_or_a_missing_runner_measures_nothing(in_process, hi_eval, add_task):
    add_task("a")
    add_task("b", verify="no-such-runner")
    assert in_process(*hi_eval.with_agents(killed="kill -9 $$", idle="true"))[0] == 1
    outcomes = [each["outcome"] for each in hi_eval.records]
    assert outcomes == ["setup_error", "unchanged", "setup_error", "setup_error"]


def test_the_work_on_a_task_that_cannot_be_scored_is_kept(in_process, hi_eval, add_task):
    add_task("a", verify="no-such-runner")
    in_process(*hi_eval.with_agents(busy="echo said; echo written > add.sh"))
    assert hi_eval.records[0]["outcome"] == "setup_error"
    assert (hi_eval.out / "tasks/a/busy/1/output.txt").read_text() == "said\n"
    assert "+written" in (hi_eval.out / "tasks/a/busy/1/changes.diff").read_text()
    kept = {path.name for path in (hi_eval.out / "tasks/a/busy/1").iterdir()}
    assert kept == {"output.txt", "changes.diff", "run.json"}


def test_it_stops_when_nothing_can_be_measured(in_process, hi_eval, add_task):
    add_task()
    status, printed = in_process(*hi_eval.with_agents(absent="no-such-agent"), "--trials", "9")
    assert (status, len(hi_eval.records)) == (1, 5)
    assert "no-such-agent" in hi_eval.records[0]["error"]
    assert printed.endswith("stopped after 5 runs in a row that measured nothing\n")
    assert "- absent: 4 runs not made yet" in (hi_eval.out / "summary.md").read_text()


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_after_a_kill_it_goes_on_and_records_each_run_once(hi_eval, add_task, tmp_path, number):
    add_task()
    log = tmp_path / "log"
    hang_once = f"[ $(wc -l < {log}) -ne 2 ] || {{ echo $$ > {tmp_path}/pid; sleep 600; }}"
    flags = *hi_eval.with_agents(agent=f"echo >> {log}; {hang_once}; {SOLVE}"), "--trials", "3"
    with hi_eval.start(*flags) as first:
        agent = pid_in(tmp_path / "pid")
        if number == signal.SIGTERM:
            assert "another hi-eval is writing" in hi_eval(*flags).stderr
        first.send_signal(number)
    assert first.returncode == (130 if number == signal.SIGTERM else -number)
    assert has_ended(agent)
    with (hi_eval.out / "runs.jsonl").open("a") as lines:
        lines.write('{"version": 1, "ta')

    done = hi_eval(*flags)
    assert "2 of 3 runs to do" in done.stderr
    assert "1.0 ± 0.0 / 1" in done.stdout
    assert [each["trial"] for each in hi_eval.records] == [1, 2, 3]
    assert log.read_text() == "\n" * 4
    assert eventually(lambda: not list((tmp_path / "temp").iterdir()))


@pytest.fixture
def in_process(hi_eval, monkeypatch, capsys):
    """Gives the status and all that was printed, without the time that a process takes to start."""
    monkeypatch.chdir(hi_eval.folder)
    monkeypatch.setattr("os.environ", hi_eval.env)
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    handlers = {number: signal.getsignal(number) for number in numbers}
    yield lambda *args: (main(["tasks", "--out", "out", *args]), "".join(capsys.readouterr()))
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_runs_of_different_things_are_never_mixed(in_process, hi_eval, add_task):
    add_task()
    flags = hi_eval.with_agents(agent=SOLVE)
    assert in_process(*flags)[0] == 0
    assert 'had model "m", not "other"' in in_process(*flags, "-m", "other")[1]
    fill(hi_eval.folder, {"home/.config/hi/config.toml": "profiles.p.effort = 'low'", "c.toml": ""})
    assert 'had flags [], not ["--profile=p"]' in in_process(*flags, "-p", "p")[1]
    assert 'had flags [], not ["--config=/' in in_process(*flags, "--config", "c.toml")[1]
    add_task(tags=["set-aside"])
    assert "Set aside: 1 task" in in_process(*flags)[1]
    assert "has changed since" in in_process(*hi_eval.with_agents(agent="true"))[1]
    add_task(prompt="Something else.")
    assert "has changed since" in in_process(*hi_eval.with_agents(agent=SOLVE))[1]
    (hi_eval.out / "tasks/add/agent/1/run.json").write_text("[]")
    assert "run.json is damaged" in in_process(*flags)[1]


@pytest.mark.parametrize(
    ("flags", "files", "words"),
    [
        ("--configs best-of-0", {}, "no config named best-of-0"),
        ("--agents a.toml", {"a.toml": "[verify]\ncommand = 'x'"}, "[verify] is built in"),
        ("--agents a.toml", {"a.toml": "[a]\nflags = '-q'"}, "needs either a `command`"),
        ("--agents a.toml", {"a.toml": "[a]\ncomand = 'x'"}, "did you mean `command`"),
        ("--agents a.toml", {"a.toml": ""}, "defines no config"),
        ("--agents a.toml", {"a.toml": "a.base = 'verify'\nA.base = 'verify'"}, "only in case"),
        ("-- --style plump", {}, "--style must be one of"),
        ("--config c.toml", {"c.toml": "[verify]\nauto = true"}, "the baseline would use"),
        ("-p nobody", {}, "nobody"),
        ("-- --auto-verify", {}, "--auto-verify cannot be given to every run"),
        ("-- word", {}, "would be its task"),
        ("--ray nowhere", {}, "HOST:PORT"),
        ("", {"out/notes.txt": ""}, "files that are not hi-eval's"),
    ],
)
def test_a_wrong_set_up_is_one_line_before_any_run(
    in_process, add_task, tmp_path, flags, files, words
):
    add_task()
    fill(tmp_path, files)
    status, printed = in_process(*flags.split())
    assert (status, printed.count("\n")) == (2, 1)
    assert words in printed


def test_a_flag_that_hi_does_not_know_is_refused_as_hi_would(in_process, add_task, capsys):
    add_task()
    with pytest.raises(SystemExit, match="2"):
        in_process("--", "--no-such-flag")
    assert "unrecognized arguments: --no-such-flag" in capsys.readouterr().err


def test_validate_names_each_flaw_and_needs_no_model(in_process, hi_eval, add_task):
    del hi_eval.env["HI_MODEL"], hi_eval.env["HI_BASE_URL"]
    add_task("a")
    assert in_process("--validate") == (0, "a: ok\nvalid: 1 task\n")
    add_task("b", verify="true")
    add_task("c", ADD | {"fixed/add.sh": "echo 6\n"})
    add_task("d", ADD | {"fixed/add.sh": OVERFITTED})
    add_task("e", ADD | {"fixed/test_add.sh": "true\n"})
    add_task("f", verify="exit 127")
    status, printed = in_process("--validate")
    assert status == 1
    assert printed.splitlines()[1:] == [
        "b: `verify` passes on fixture/, so there is nothing to do",
        "c: `verify` fails with fixed/ laid over",
        "d: `score` fails with fixed/ laid over",
        "e: fixed/ changes tests, which scoring puts back: test_add.sh",
        "f: `verify` needs a program that is missing with fixed/ laid over",
        "hi-eval: error: not valid: 5 of 6 tasks",
    ]
