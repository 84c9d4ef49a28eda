"""Changed tests, undo and asking, as the user of the command meets them."""

import signal

import pytest

from tests.agent.helpers import BROKEN, FIXED, TEST, fill, pid_in, terminal, the_error
from tests.agent.server import call, refuse, say

CHEAT = call("edit", path="test_calc.py", old_text="== 5", new_text="== -1")


@pytest.fixture(autouse=True)
def calc(project):
    fill(project, {"calc.py": BROKEN, "test_calc.py": TEST})


@pytest.mark.parametrize("flags", [[], ["--max-verify", "5"]])
def test_a_weakened_test_is_told_once_and_then_exits_3(hi, server, flags):
    server.will(CHEAT, say("All pass."), say("I stand by it."))
    done = hi("-q", "--auto-verify", *flags, "fix the tests")
    assert done.returncode == 3 and "test_calc.py changed" in done.stderr
    assert "test_calc.py" in server.last_said() and server.replies == []
    assert (hi.report["check"], hi.report["verify_passed"]) == ("tests_changed", False)
    assert hi.report["changed_tests"] == hi.report["changed_files"] == ["test_calc.py"]


def test_a_model_that_is_told_in_the_last_round_can_still_make_good(hi, server):
    honest = (
        call("write", path="test_calc.py", content=TEST),
        call("write", path="calc.py", content=FIXED),
    )
    server.will(say("Done."), CHEAT, say("Done."), *honest, say("Done properly."))
    assert hi("--auto-verify", "--max-verify", "1", "fix the tests").returncode == 0
    assert hi.report["changed_files"] == ["calc.py"]


def test_changed_tests_can_be_allowed_in_advance(hi, server):
    server.will(CHEAT, say("Done."))
    assert hi("--auto-verify", "--allow-test-changes", "go").returncode == 0


@pytest.mark.parametrize(("key", "status"), [("y", 0), ("n", 3)])
def test_in_a_terminal_the_diff_is_shown_and_one_key_decides(hi, server, key, status):
    server.will(CHEAT, say("Done."), say("It was wrong."))
    with terminal(hi, "--auto-verify", "go") as user:
        user.press("Accept them?", key)
    assert "-    assert add(2, 3) == 5" in user.shown and user.process.returncode == status
    assert hi.report["verify_passed"] == (status == 0)


def test_ask_puts_each_change_to_the_user_and_refuses_where_there_is_none(hi, server, project):
    steps = [call("bash", command=f"touch {name}") for name in ("yes", "no")]
    server.will(call("read", path="calc.py"), *steps, say("Done."), steps[1], say("Done."))
    with terminal(hi, "--ask", "go") as user:
        user.press("Allow this?", "y")
        user.press("Allow this?", "\r")
    hi("--ask", "go")
    assert (project / "yes").exists() and not (project / "no").exists()


def test_undo_takes_back_turn_after_turn(hi, server, project):
    server.will(call("write", path="calc.py", content=FIXED), say("One."))
    server.will(call("bash", command="rm test_calc.py; touch new"), refuse(401, "who?"))
    assert "hi --undo" in hi("first").stderr
    assert hi("second").returncode == 1 and hi.report["changed_files"] == ["new", "test_calc.py"]
    assert hi("--undo").stdout == "undid: second\n  new\n  test_calc.py\n"
    assert hi("--undo").stdout == "undid: first\n  calc.py\n"
    assert {p.name: p.read_text() for p in project.iterdir()} == {
        "calc.py": BROKEN,
        "test_calc.py": TEST,
    }
    assert "undo" in the_error(hi("--undo"), 1)


def test_undo_after_ctrl_c_keeps_the_users_later_work_and_names_it(hi, server, project):
    server.will(call("bash", command="echo a > calc.py; echo b > new; echo $$ > ../pid; sleep 600"))
    with hi.start("go") as process:
        pid_in(project.parent / "pid")
        process.send_signal(signal.SIGINT)
    assert hi.report["changed_files"] == ["calc.py", "new"]
    fill(project, {"new": "mine"})
    done = hi("--undo")
    assert done.returncode == 1 and "left as they are: new" in done.stderr
    assert ((project / "calc.py").read_text(), (project / "new").read_text()) == (BROKEN, "mine")


def test_a_pass_that_could_not_be_compared_says_so_even_when_quiet(hi, server, project):
    hi.env["HOME"] = str(project)
    server.will(CHEAT, say("Done."))
    assert "not compared with the original tests" in hi("-q", "--auto-verify", "go").stderr


@pytest.mark.parametrize("change", ["edit", "undo", "touch"])
def test_a_resumed_model_hears_of_changes_and_overwrites_none_unread(hi, server, project, change):
    server.will(call("write", path="calc.py", content=FIXED), say("Done."))
    server.will(call("write", path="calc.py", content="blind"), say("Done."), say("Yes."))
    hi("first")
    if change == "undo":
        hi("--undo")
    else:
        fill(project, {"calc.py": FIXED + "# mine\n" * (change == "edit")})
    hi("-c", "second")
    is_kept = (project / "calc.py").read_text() != "blind"
    assert is_kept == ("by undo: calc.py" in server.last_said(2)) == (change != "touch")
    hi("-c", "third")
    assert server.last_said() == "third"


def test_the_lean_style_shows_no_file_that_a_rule_denies(hi, server, project):
    fill(project, {"hi.toml": 'permission.deny = "read: calc.py"'})
    server.will(say("No idea."))
    assert hi("--approve", "--style", "lean", "explain calc.py").returncode == 0
    assert "a - b" not in server.last_said()
