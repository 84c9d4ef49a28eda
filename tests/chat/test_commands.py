"""The slash commands, piped to the real program."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from hi.commands.table import BY_NAME, as_markdown, understand
from hi.config.paths import cache_dir, user_config_file
from hi.errors import UsageError
from tests.agent.helpers import BROKEN, FIXED, fill, the_error
from tests.agent.server import call, refuse, say

FIX = call("edit", path="calc.py", old_text="a - b", new_text="a + b")
SKILL = "---\nname: greet\ndescription: Greets.\n---\nAlways say ahoy.\n"


def said(server, request=-1):
    return "\n".join(str(each["content"]) for each in server.requests[request]["messages"][1:])


def offered(server, request=-1):
    return {each["function"]["name"] for each in server.requests[request]["tools"]}


def git(project, *args):
    return subprocess.check_output(["git", *args], cwd=project, text=True)


def sessions_of(hi):
    return re.findall(r"^\S+", hi("--list-sessions").stdout, re.MULTILINE)


def test_each_line_is_a_turn_of_one_conversation(script, server):
    server.will(say("One."), say("Two."))
    done = script("\ufefffirst\r", "", "second \\", "goes on")
    assert (done.returncode, done.stdout) == (0, "One.\nTwo.\n")
    assert said(server) == "first\nOne.\nsecond \ngoes on"
    assert re.search(r"To go on: hi --resume \S+\n$", done.stderr)


def test_nothing_after_exit_is_read(script, server):
    assert script("/QUIT ", "hello").returncode == 0 and server.requests == []


def test_quiet_makes_the_piped_input_one_task(hi, server):
    server.will(say("One."))
    assert hi("-q", piped="a\n/exit\n").stdout == "One.\n" and said(server) == "a\n/exit"


def test_a_script_ends_with_the_status_of_its_failure(script, server, hi):
    server.will(say("Done."))
    done = script("/verify false", "fix it", "/version", flags=["--max-verify", "0"])
    assert done.returncode == 1 and done.stderr.count("the check `false` failed") == 1
    assert hi.report["check"] == "failed"


def test_a_failed_turn_does_not_end_the_chat(script, server):
    server.will(refuse(403, "not you"), say("Now."))
    done = script("first", "/retry")
    assert "not you" in done.stderr and (done.returncode, done.stdout) == (0, "Now.\n")
    assert said(server) == "first"


def test_a_mistyped_command_never_reaches_the_model(script, server):
    done = script(
        "/modle x", "/zzzz", "/clear all", "/skill:nope", "/effort lots", "/compact x", "!"
    )
    assert done.stderr.count("hi: error: ") == 7 and "did you mean /model?" in done.stderr
    assert done.returncode == 2 and server.requests == []


@pytest.mark.parametrize(
    "text", ["/etc/hosts is wrong", "/* why */", "// x", "![a](b.png)", "a /b"]
)
def test_what_only_looks_like_a_command_is_a_message(text):
    assert understand(text).is_message


def test_a_pasted_text_that_starts_like_a_command_does_not_run_it():
    with pytest.raises(UsageError, match="takes nothing"):
        understand("/exit\nis what I typed")


def test_help_and_the_docs_list_every_command(script):
    shown = script("/help").stdout
    assert all(f"/{name}" in shown for name in BY_NAME)
    assert as_markdown() in (Path(__file__).parents[2] / "docs" / "chat.md").read_text()


def test_the_summary_says_what_is_loaded(script, project, hi):
    fill(user_config_file(hi.env).parent, {"skills/greet/SKILL.md": SKILL})
    fill(project, {"AGENTS.md": "Be brief."})
    summary = "provider: openai/m\ncheck: none; see /verify\nguides: AGENTS.md\nskills: 1 (greet)\n"
    assert summary in script("/exit").stderr
    fill(project, {"hi.toml": "quiet_startup = true"})
    assert script("/exit").stderr == ""
    assert summary in script("/exit", flags=["--verbose"]).stderr


def test_model_and_effort_change_the_next_request_and_keep_the_conversation(script, server):
    server.pages["/v1/models"] = {"data": [{"id": "m"}, {"id": "big", "context_length": 200_000}]}
    server.will(say("One."), say("Two."))
    done = script("a", "/model", "/model big", "/effort HIGH", "b", "/status", "/usage")
    assert [(each["model"], each.get("reasoning_effort")) for each in server.requests] == [
        ("m", None),
        ("big", "high"),
    ]
    assert said(server) == "a\nOne.\nb" and "big  200k context" in done.stdout
    assert re.search(r"model +big, effort high", done.stdout)
    assert re.search(r"input +200 \(80 cached\)", done.stdout)


def test_the_first_endpoints_key_follows_no_switch(script, server, spare, hi):
    hi.env["HI_API_KEY"] = "sk-first-1234"
    config = (
        f'[provider.far]\nbase_url = "{spare.url}"\n[profiles.p]\nprovider = "far"\nmodel = "x"'
    )
    fill(user_config_file(hi.env).parent, {"config.toml": config})
    server.will(say("Back."))
    spare.will(say("One."), say("Two."))
    done = script("/provider p", "a", "/provider openai", "b", "/model far/y", "c", "/provider")
    assert [each["model"] for each in spare.requests] == ["x", "y"]
    assert [each["Authorization"] for each in spare.headers] == [None, None]
    assert server.headers[0]["Authorization"] == "Bearer sk-first-1234"
    assert re.search(r"^far +provider +y at .*in use", done.stdout, re.MULTILINE)


def test_a_provider_that_cannot_be_used_changes_nothing(script, server):
    server.will(say("Still here."))
    done = script("/provider anthropic", "/provider nope", "/provider add", "go")
    assert "ANTHROPIC_API_KEY" in done.stderr and "no terminal" in done.stderr
    assert done.stdout == "Still here.\n"


def test_verify_sets_the_check_for_later_turns(script, server, repository):
    server.will(say("Fine."), FIX, say("Fixed."), say("Bye."))
    done = script("/verify no-such-program", "/verify auto", "fix it", "/verify off", "fix more")
    assert "no-such-program is not installed" in done.stderr
    assert re.findall(r"(failed|passed) \(", done.stderr) == ["failed", "passed"]
    assert "    -    return a - b\n    +    return a + b\n" in done.stderr


def test_retry_takes_back_the_files_and_the_words_of_the_last_turn(script, server, repository, hi):
    server.will(say("Hello."), FIX, say("Wrong."), say("Better."), say("Resumed."))
    script("hello", "fix it", "/model other", "/retry")
    assert said(server) == "hello\nHello.\nfix it" and server.requests[-1]["model"] == "other"
    assert (repository / "calc.py").read_text() == BROKEN
    hi("-c", "more")
    assert said(server) == "hello\nHello.\nfix it\nBetter.\nmore"


def test_retry_undoes_no_earlier_turn(script, server, repository):
    server.will(FIX, say("Fixed."), call("bash", command="true"), say("Ran."), say("Again."))
    script("fix it", "run it", "/retry")
    assert (repository / "calc.py").read_text() == FIXED


def test_a_turn_counts_its_own_tokens_and_the_command_counts_all(script, server):
    server.will(say("One."), say("Two."))
    done = script("first", "second", "/tokens")
    assert done.stderr.count("[100 in (40 cached) · 10 out · 110 total") == 2
    assert "total     220" in done.stdout


def test_diff_undo_and_commit(script, server, repository):
    new = call("write", path="new.py", content="x = 1\n")
    server.will(FIX, say("Fixed."), new, say("Made."), say("```\nFix the sign\n```"))
    done = script("fix it", "add a file", "/diff", "/undo", "/commit", "/commit")
    assert "+    return a + b" in done.stdout and "+++ b/new.py\n@@ -1 +1 @@\n+x = 1" in done.stdout
    assert "Undid: add a file\n  new.py" in done.stdout and "nothing to commit" in done.stderr
    assert git(repository, "show", "--format=%s", "--name-only").split() == [
        *("Fix", "the", "sign", "calc.py")
    ]


def test_a_name_with_a_line_break_is_listed_as_one(script, server, repository):
    server.will(call("write", path="new\ncalc.py", content="x\n"), say("Made."))
    done = script("add a file", "/diff", "/undo")
    quoted = r'"new\ncalc.py"'
    assert f"changed {quoted};" in done.stderr
    assert f"track:\n{quoted}\n" in done.stdout and f"add a file\n  {quoted}\n" in done.stdout
    assert "\ncalc.py" not in done.stdout


def test_commit_holds_back_a_secret_and_diff_does_not_show_it(script, repository):
    fill(repository, {".env": "TOKEN=hunter2\n"})
    done = script("/diff", "/commit all of it")
    assert ".env may be private" in done.stderr and "hunter2" not in done.stdout
    assert git(repository, "status", "--short") == "?? .env\n"


def test_without_git_diff_names_what_the_chat_changed(script, server):
    server.will(call("write", path="a.txt", content="a"), say("Made."))
    done = script("add a file", "/diff", "/commit x")
    assert "changed:\n  a.txt" in done.stdout and "no git repository" in done.stderr


def test_a_plan_is_made_with_tools_that_only_read(script, server, repository):
    server.will(FIX, say("1. Flip the sign."), FIX, say("Done."))
    done = script("/plan fix it", "!!cat calc.py", "/plan accept", flags=["--auto-verify"])
    assert "edit" not in offered(server, 0) and "read" in offered(server, 0)
    assert BROKEN in done.stdout and "edit" in offered(server, 2)
    assert (repository / "calc.py").read_text() == FIXED and done.stderr.count("passed (") == 1


def test_a_command_is_shown_to_the_model_unless_it_has_two_marks(script, server, hi):
    hi.env["HI_API_KEY"] = "sk-first-1234"
    server.will(say("Seen."))
    done = script("!echo shared; exit 3", "!!echo private", "!echo sk-first-1234", "look")
    assert "shared\nprivate\n" in done.stdout and "exit status 3" in done.stderr
    assert "exit status 3):\n$ echo shared; exit 3\nshared" in said(server)
    assert "private" not in said(server) and "sk-first" not in done.stdout + done.stderr


def test_init_writes_a_guide_that_the_next_turn_gets(script, server, repository):
    server.will(call("write", path="HI.md", content="Use tabs."), say("Wrote it."), say("Ok."))
    script("/init", "hello", flags=["--verify", "true"])
    assert "test_calc.py" in said(server, 0)
    assert "Use tabs." in server.requests[-1]["messages"][0]["content"]


def test_reload_finds_a_new_skill_and_survives_a_broken_config(script, server, hi):
    folder = user_config_file(hi.env).parent
    fill(folder, {"spare/SKILL.md": SKILL})
    server.will(say("Ahoy."))
    done = script(
        "/skill:greet",
        f"!!mkdir {folder}/skills; mv {folder}/spare {folder}/skills/greet",
        "/reload",
        f"!!echo nonsense > {folder}/config.toml",
        "/reload",
        "/skill:Greet the crew",
    )
    assert "there is no skill `greet`" in done.stderr and "not valid TOML" in done.stderr
    assert "Always say ahoy." in said(server) and "the crew" in said(server)


def test_clear_fork_and_resume_keep_each_session_whole(script, server, hi):
    server.will(*(say(f"{n}.") for n in range(1, 6)))
    script("a", "/fork", "b", "/clear", "c", "/resume -", "d")
    assert [said(server, n) for n in (1, 2, 3)] == ["a\n1.\nb", "c", "a\n1.\nb\n2.\nd"]
    *_, first = sessions_of(hi)
    script(f"/resume {first[-6:]}", "e")
    assert said(server) == "a\n1.\ne"


def test_sessions_are_deleted_only_in_this_folder_and_never_in_use(script, server, hi, tmp_path):
    server.will(*[say("Ok.")] * 5)
    here, hi.project = hi.project, tmp_path
    hi("elsewhere")
    hi.project = here
    for task in "abc":
        hi(task)
    c, b, a, other = sessions_of(hi)
    done = script(f"/sessions rm {other}", f"/sessions rm {b}", f"/sessions rm {c}", flags=["-c"])
    assert "belongs to" in done.stderr and "in use" in done.stderr
    assert sessions_of(hi) == [c, a, other]
    assert "Deleted 1 session." in script("/sessions prune 1").stdout
    assert sessions_of(hi) == [c, other]


def test_export_has_what_compaction_took_away_and_replaces_no_file(script, server, repository):
    server.will(call("read", path="calc.py"), say("It subtracts."), say("Two."), say("A summary."))
    done = script("what is wrong?", "b", "/compact full", "/export", "/export calc.py")
    text = (repository / "transcript.md").read_text()
    assert text.startswith("## You\n\nwhat is wrong?\n\n## hi\n\n```\nread ")
    assert text.endswith("It subtracts.\n\n## You\n\nb\n\n## hi\n\nTwo.\n")
    assert "summarized the conversation" in done.stderr and "calc.py exists" in done.stderr
    assert (repository / "calc.py").read_text() == BROKEN


def test_export_keeps_a_result_as_it_was(script, server, repository):
    server.will(call("bash", command=r"printf '```\nx  '"), say("Done."))
    script("print it", "/export")
    assert "```\nx  \n````\n" in (repository / "transcript.md").read_text()


def test_the_log_is_private_holds_no_key_and_follows_no_link(script, server, project, hi):
    hi.env["HI_API_KEY"] = "sk-first-1234"
    fill(project, {"victim": "mine"})
    (log := project / ".hi-debug.log").symlink_to("victim")
    server.will(say("Ok."))
    script("my key is sk-first-1234", "/log")
    assert "ReplyEnded" in log.read_text() and "sk-first" not in log.read_text()
    assert stat.S_IMODE(log.lstat().st_mode) == 0o600 and (project / "victim").read_text() == "mine"


def test_a_scripts_lines_answer_no_question(script, server, project):
    server.will(call("bash", command="touch x"), say("Refused."), say("Why?"))
    script("go", "y", flags=["--ask"])
    assert not (project / "x").exists() and server.last_said() == "y"


def test_only_remember_makes_a_script_note_lessons(script, server, project):
    server.will(say("Ok."), say("- Use tabs."))
    script("a", flags=["--remember"])
    assert (project / ".hi/memory.md").read_text() == "- Use tabs.\n"


def test_a_bad_watchdog_is_refused(hi):
    hi.env["HI_TUI_WATCHDOG_SECS"] = "soon"
    assert "HI_TUI_WATCHDOG_SECS" in the_error(hi(piped="a\n"), 2)


def test_a_retraction_is_a_line_of_the_session_file(script, server, hi):
    server.will(say("One."), say("Two."))
    script("a", "/retry")
    (path,) = Path(hi.env["XDG_DATA_HOME"]).glob("hi/sessions/*")
    types = [json.loads(line)["type"] for line in path.read_text().splitlines()]
    assert types == ["session", "request", "message", "retraction", "request", "message"]


@pytest.mark.parametrize("text", ["/skil:foo", "/model:x", "/help?", "/exit;"])
def test_a_command_with_a_slip_in_it_is_no_message(text):
    with pytest.raises(UsageError, match="did you mean"):
        understand(text)


def test_a_script_runs_and_attaches_only_what_the_model_may(script, server, project, hi):
    rules = 'permission.deny = ["bash: touch *", "read: private.txt"]'
    fill(user_config_file(hi.env).parent, {"config.toml": rules})
    fill(project, {"private.txt": "mine"})
    done = script("/verify touch x", "explain @private.txt", "!touch x")
    assert done.stderr.count("refused in a script") == 3 and server.requests == []
    assert not (project / "x").exists() and script("!false").returncode == 1


def test_a_script_commits_no_failed_turn(script, server, repository):
    server.will(FIX, say("Done."))
    done = script("/verify false", "fix it", "/commit done", flags=["--max-verify", "0"])
    assert "nothing was committed" in done.stderr
    assert git(repository, "status", "--short") == " M calc.py\n"


def test_a_tracked_secret_is_in_no_diff(script, server, repository):
    fill(repository, {".env": "TOKEN=old\n"})
    git(repository, "add", ".")
    fill(repository, {".env": "TOKEN=hunter2\n", "calc.py": FIXED})
    server.will(say("Change things"))
    done = script("/diff", "/commit")
    assert "hunter2" not in done.stdout + said(server) and "a + b" in said(server)


def test_retry_keeps_the_users_commands_and_later_edits(script, server, repository):
    server.will(FIX, say("Wrong."), say("Better."))
    done = script("fix it", "!echo '# mine' | tee -a calc.py", "/retry")
    assert "left as they are: calc.py" in done.stderr and "Undid" not in done.stdout
    assert "# mine" in said(server) and "Wrong." not in said(server)


def test_the_plan_that_is_accepted_is_for_the_first_request(script, server):
    server.will(say("Hi."), say("1. A."), say("Because."), say("Done."))
    done = script("hello", "/plan", "/plan accept", "add a flag", "why?", "/plan accept")
    assert "no plan to accept" in done.stderr and server.last_said().endswith("for: add a flag")


def test_a_lean_model_sees_a_commands_output(script, server):
    server.will(say("Seen."))
    script("!echo $((6 * 7))", "what was that?", flags=["--style", "lean"])
    assert "\n42" in server.last_said()


def test_the_first_key_follows_no_edit_of_the_config(script, server, spare, hi):
    del hi.env["HI_BASE_URL"]
    hi.env["HI_API_KEY"] = "sk-first-1234"
    config = user_config_file(hi.env)
    texts = {config.name: server.url, "next": spare.url}
    fill(config.parent, {name: f'default.base_url = "{url}"' for name, url in texts.items()})
    server.will(say("One."))
    spare.will(say("Two."))
    script("a", f"!!mv {config.parent}/next {config}", "/reload", "b")
    assert server.headers[0]["Authorization"] and spare.headers[0]["Authorization"] is None


def test_a_profile_may_have_the_name_of_the_provider_in_use(script, spare, hi):
    config = f'[profiles.openai]\nbase_url = "{spare.url}"\nmodel = "x"'
    fill(user_config_file(hi.env).parent, {"config.toml": config})
    spare.will(say("There."))
    assert script("/provider openai", "go").stdout.endswith("There.\n")


def test_the_engines_list_is_what_is_stored(script, hi, smol):
    smol("Q8_0")
    hi.env["XDG_CACHE_HOME"] = str(cache_dir(os.environ).parent)
    assert "smollm2-135m-instruct:Q8_0" in script("/provider local", "/model").stdout
