"""A hi that is killed leaves nothing behind."""

import sys
from pathlib import Path

from hi.workspace.watchdog import Watchdog
from tests.agent.helpers import eventually, has_ended, is_running, pid_in
from tests.agent.server import calls


def sleeper(name, on_sigterm="-"):
    return f"""sh -c 'trap "{on_sigterm}" TERM; echo $$ > {name}; sleep 60 & wait'"""


def test_sigkill_ends_all_commands_and_deletes_their_saved_output(hi, server, project):
    commands = {
        "background": {"command": sleeper("background", "touch tidied"), "background": True},
        "untagged": {"command": f"env -u HI_JOB {sleeper('untagged', on_sigterm='')} &"},
    }
    if sys.platform == "linux":
        commands["detached"] = {"command": f"setsid {sleeper('detached')} &"}
    commands["foreground"] = {"command": sleeper("foreground")}
    server.will(
        calls(("bash", {"command": "seq 100000"}), *(("bash", c) for c in commands.values()))
    )
    temp = Path(hi.env["TMPDIR"])
    with hi.start("go") as process:
        pids = [pid_in(project / name) for name in commands]
        assert all(map(is_running, pids)) and any(temp.glob("hi-output-*/*"))
        process.kill()
    assert all(map(has_ended, pids)) and (project / "tidied").exists()
    assert eventually(lambda: not any(temp.glob("hi-output-*")))


def test_a_dismissed_watchdog_does_nothing(tmp_path):
    Watchdog('touch "$1"', tmp_path / "ran").dismiss()
    assert not (tmp_path / "ran").exists()
