"""The full-screen chat, driven in tmux and judged by what is on the screen."""

import json
import os
import re
import signal
import stat
import subprocess
import sys
import time

import pytest

from hi.config.paths import user_config_file
from tests.agent.helpers import FIXED, eventually, fill, has_ended, needs, pid_in
from tests.agent.server import call, chunk, ending, fragment, say, stream
from tests.extensions.helpers import command

pytestmark = needs("tmux")

FIX = call("edit", path="calc.py", old_text="a - b", new_text="a + b")
HANG = call("bash", command="echo $$ > pid; echo under way; sleep 100")
FORTY = "".join(f"line {n}\n" if n != 20 else "/exit\n" for n in range(40))
WHEEL_UP, WHEEL_DOWN = "\x1b[<64;5;5M", "\x1b[<65;5;5M"
MODES = ("alternate_on", "mouse_any_flag", "mouse_sgr_flag", "cursor_flag", "wrap_flag")


def asked(server):
    return [each["messages"][-1]["content"] for each in server.requests]


def is_painted(code, text, screen):
    return re.search(rf"\x1b\[(0;)?{code}m(\x1b\[[\d;]*m)*{re.escape(text)}", screen)


def assert_restored(shell):
    assert [shell.fact(name) for name in MODES] == ["0", "0", "0", "1", "1"]
    # A shell sets modes of its own, so the terminal is asked while another program has it.
    shell.type("stty -a | grep -ow -e '-\\?echo' -e '-\\?icanon' | xargs\n")
    shell.sees("\nicanon echo\n")


def test_a_turn_from_a_failing_to_a_passing_check(start, server, repository):
    plan = [{"step": "Read it", "status": "completed"}, {"step": "Mend it", "status": "pending"}]
    read = fragment("read", '{"path": "test_calc.py"}', index=0, id="a")
    server.will(stream(chunk(reasoning_content="Let me see."), read, *ending("tool_calls")))
    server.will(call("update_plan", plan=plan), say("Fine."), FIX)
    server.will(say("It is **mended**:\n\n```python\nreturn a\n```"))
    user = start("--auto-verify")
    user.resize(100, 50)
    user.send("fix the tests")
    screen = user.sees("changed calc.py", "It is mended:", "plan 1/2", "○ Mend it", "550 tokens")
    order = r"5 lines.*✗ check .* failed.*-1 == 5.*edit calc.py  \+1 -1.*✓ check .* passed"
    assert re.search(order, screen, re.DOTALL) and (repository / "calc.py").read_text() == FIXED
    painted = user.painted
    assert is_painted("31", "-    return a - b", painted) and is_painted("32", "+    ", painted)
    assert is_painted("2;3", "Let me see", painted) and is_painted("3[1-6]", "return", painted)

    user.press("C-o")
    user.sees("from calc import add")
    user.press("C-o")
    row = user.sees(gone=["from calc import add"]).split("\n").index("✓ read test_calc.py  5 lines")
    user.type(f"\x1b[<0;5;{row + 1}M\x1b[<0;5;{row + 1}m")
    user.sees("from calc import add")
    user.send("/thinking")
    user.sees("thinking…", gone=["Let me see."])


def test_a_question_that_touches_nothing_is_not_checked(start, server):
    server.will(say("It adds."))
    user = start("--verify", "false")
    user.send("what does it do?")
    user.send("/status")
    assert eventually(lambda: len(server.requests) == 1)
    assert "✗" not in user.sees("It adds.", "/help ·")


def test_messages_queue_visibly_and_run_in_order(start, server, drip):
    server.will(say("Second done."), say("Third done."))
    user = start()
    user.send("first")
    drip.say("Working")
    for text in ("second", "thrid"):
        user.send(text)
    user.sees("Working", "queued: second", "queued: thrid", "writing ·")
    user.press("Up")
    user.sees("> thrid", gone=["queued: thrid"])
    user.press("C-u")
    user.send("third")
    user.send("/status")
    user.sees("2 messages")
    drip.end()
    user.sees("Third done.", gone=["queued"])
    assert asked(server) == ["first", "second", "third"]


def test_a_steering_message_reaches_the_next_step(start, server, drip):
    server.will(say("Noted."))
    user = start()
    user.send("first")
    drip.say("Working")
    user.sees("Working")
    user.type("use tabs")
    user.press("C-s")
    user.sees("next step: use tabs")
    drip.end()
    user.sees("> use tabs", "Noted.", gone=["next step"])
    user.send("/resume -")
    user.sees("no saved session")
    assert asked(server) == ["first", "use tabs"]


def test_esc_stops_the_command_and_the_queue_goes_on(start, server, project):
    server.will(HANG, say("Next done."))
    user = start()
    user.send("first")
    user.sees("● bash", "\n  under way\n")
    user.send("next")
    user.press("Escape")
    user.sees("! stopped", "Next done.")
    assert has_ended(pid_in(project / "pid")) and "The user stopped you" in server.last_said()


def test_ctrl_c_drops_the_queue_and_when_idle_twice_leaves(start, server, drip):
    user = start()
    user.send("first")
    drip.say("Half a")
    user.send("never")
    user.sees("Half a", "queued: never")
    user.press("C-c")
    user.sees("dropped 1 queued message", "! stopped")
    user.type("a draft")
    user.press("C-c")
    user.sees("Ctrl-C again", gone=["a draft"])
    user.press("C-c")
    user.sees("status 0")
    assert re.search(r"> first\n\nHalf a\n.*To go on: hi --resume \d", user.scrollback, re.DOTALL)
    assert asked(server) == ["first"]
    assert_restored(user)


def test_a_silent_model_gets_a_notice_and_is_still_waited_for(start, drip):
    user = start(env=["HI_TUI_WATCHDOG_SECS=0.3"])
    user.send("go")
    user.sees("still waiting", "waiting for the model · 1 s")
    drip.say("At last.")
    drip.end()
    user.sees("At last.", "/help ·")


def test_the_model_picker_filters_the_live_list(start, server):
    server.pages["/v1/models"] = {"data": [{"id": n} for n in ("m", "a/big", "a/bigger", "b/tiny")]}
    server.will(say("Hello."))
    user = start()
    user.send("/model")
    user.sees("▸ m", "b/tiny")
    user.press("Escape")
    user.sees(gone=["b/tiny"])
    user.send("/model")
    user.sees("b/tiny")
    user.type("BIG")
    user.sees("2 of 4", gone=["b/tiny"])
    user.press("Down", "Enter")
    user.sees("hi · bigger")
    user.send("go")
    user.sees("Hello.")
    assert server.requests[0]["model"] == "a/bigger"


def test_the_session_picker_previews_and_resumes(start, server, hi):
    server.will(say("About apples."), say("About pears."), say("More."))
    hi("apples?")
    hi("pears?")
    user = start()
    user.send("/resume")
    user.sees("About pears.", "apples?", gone=["About apples."])
    user.press("Down")
    user.sees("About apples.")
    user.press("Enter")
    user.sees("> apples?", "About apples.", "Resumed", gone=["pears"])
    user.send("and?")
    user.sees("More.")
    assert server.requests[-1]["messages"][1]["content"] == "apples?"


def test_the_provider_form_adds_and_edits_a_profile(start, spare, hi):
    spare.pages["/v1/models"] = {"data": [{"id": "far-model"}]}
    spare.will(say("From afar."), say("Keyless."))
    config = user_config_file(hi.env)
    fill(config.parent, {config.name: "# my notes\n"})
    user = start()
    user.send("/provider add")
    user.sees("New profile")
    user.press("Enter")
    user.sees("must be one word")
    user.press("far", "Tab", "Right")
    user.sees("◂ anthropic ▸")
    user.press("Left", "Tab", "Tab", spare.url, "Tab", "sk-far-12345")
    assert "sk-far" not in user.sees("••••••••••••")
    user.press("Enter")
    user.sees("Saved in")
    assert config.read_text().startswith("# my notes\n")
    assert stat.S_IMODE(config.stat().st_mode) == 0o600

    user.send("/provider far")
    user.sees("▸ far-model")
    user.press("Enter")
    user.sees("hi · far-model")
    user.send("go")
    user.sees("From afar.")
    assert spare.headers[0]["Authorization"] == "Bearer sk-far-12345"

    user.send("/provider edit")
    user.sees("Profile far", spare.url)
    elsewhere = spare.url.replace("127.0.0.1", "localhost")
    user.press("Tab", "other", "Tab", "C-u", elsewhere, "Tab", "Enter")
    user.sees("Remove the saved key")
    user.press("y")
    user.sees("hi · other")
    user.send("go")
    user.sees("Keyless.")
    assert spare.headers[1]["Authorization"] is None and "sk-far" not in config.read_text()


@pytest.mark.parametrize("is_marked", [True, False])
def test_forty_pasted_lines_are_one_draft_even_during_a_turn(start, server, drip, is_marked):
    server.will(say("Got it."))
    user = start()
    user.send("first")
    drip.say("Working")
    user.paste(FORTY, is_marked=is_marked)
    assert "queued" not in user.sees("line 39", "41 lines")
    drip.end()
    user.sees(gone=["writing"])
    time.sleep(0.3)  # until Enter could no longer be the paste's own
    user.press("Enter")
    user.sees("Got it.")
    assert asked(server) == ["first", FORTY.strip()]


def test_lines_history_search_and_the_editor(start, server, project):
    fill(project, {"edit.sh": 'sed -i s/one/uno/ "$1"'})
    server.will(say("A."), say("B."), say("C."))
    user = start(env=["EDITOR=sh edit.sh"])
    user.press("one", "M-Enter")
    user.sees("2 lines")
    user.press("two\\", "Enter")
    user.sees("3 lines")
    user.press("three")
    user.sees("three")
    user.press("Enter")
    user.sees("A.")
    user.send("other")
    user.sees("B.", "/help ·")
    user.press("C-d")
    user.sees("status 0")

    user = start(env=["EDITOR=sh edit.sh"])
    user.press("Up")
    user.sees("> other")
    user.press("Down", "C-r", "two")
    user.sees("1 of 2")
    user.press("Enter")
    user.sees("3 lines")
    user.press("C-g")
    user.sees("> uno")
    user.press("Enter")
    user.sees("C.")
    assert asked(server) == ["one\ntwo\nthree", "other", "uno\ntwo\nthree"]


def test_tab_completes_commands_skills_and_paths(start, server, project, hi):
    skill = "---\nname: greet\ndescription: Says ahoy.\n---\nAhoy."
    fill(user_config_file(hi.env).parent, {"skills/greet/SKILL.md": skill})
    fill(project, {"src/deep/my notes.txt": "the secret word"})
    server.will(say("Read."))
    user = start()
    for typed, offered, completed in [
        ("/comp", "Shorten the conversation", "/compact"),
        ("el", "elide", "/compact elide"),
    ]:
        user.type(typed)
        user.sees(offered)
        user.press("Tab")
        assert eventually(lambda: user.cursor_line == f"> {completed}")  # noqa: B023
    user.press("C-u", "/gr")
    user.sees("Says ahoy.")
    user.press("Tab", "@notes")
    user.sees("▸ @src/deep/my\\ notes.txt")
    user.press("Tab", "Enter")
    user.sees("Read.")
    assert "the secret word" in server.last_said() and "Ahoy." in server.last_said()


def test_questions_are_answered_in_place_and_never_by_typing(shell, server, project):
    fill(project, {"hi.toml": 'permission.ask = ["bash: touch *"]'})
    server.will(call("bash", command="touch a"), call("bash", command="touch b"), say("Over."))
    shell.start("hi", "--no-memory")
    shell.sees("permission.ask", "Trust these settings?")
    shell.press("y")
    shell.sees("provider:")
    shell.send("go")
    shell.sees("bash: touch a", "Allow this?")
    shell.paste("yes", is_marked=False)
    shell.sees("> yes", "Allow this?")
    shell.press("C-u", "n")
    shell.sees("did not allow", "bash: touch b")
    shell.press("y")
    shell.sees("Over.")
    assert not (project / "a").exists() and (project / "b").exists()


def test_changed_tests_and_a_plan_are_accepted_with_a_key(start, server, repository):
    weaken = call("edit", path="test_calc.py", old_text="== 5", new_text="== -1")
    server.will(say("1. Change the test."), weaken, say("Done."), say("It was meant."))
    user = start("--auto-verify")
    user.send("/plan update the test")
    user.sees("Carry out this plan?", "planning: read-only")
    user.press("y")
    user.sees("Accept them?", "+    assert add(2, 3) == -1", gone=["planning"])
    user.press("y")
    user.sees("the changed tests were accepted")


def test_the_view_stays_put_while_a_reply_streams_below(start, server, drip):
    user = start()
    user.send("go")
    drip.say("".join(f"old {n}\n" for n in range(5000)))
    user.sees("old 4999")
    user.press("PageUp")
    user.type(WHEEL_UP)
    before = user.sees("old 4963", "more below").split("\n")[1:20]
    drip.say("".join(f"new {n}\n" for n in range(100)))
    drip.end()
    user.type("typing")
    assert user.sees("> typing", "110 tokens").split("\n")[1:20] == before
    user.type(WHEEL_DOWN * 50)
    user.sees("new 99", gone=["more below"])


def test_wide_characters_survive_three_columns(start, server):
    text = "界面👩‍🔧é"
    server.will(say(f"{text} " * 20 + "end"))
    user = start()
    user.send("go")
    user.sees("end", "/help ·")
    user.type(f"{text}x")
    before = user.sees("éx")
    assert user.fact("cursor_x") == "10"
    for size in [(3, 24), (1, 1), (3, 3), (200, 50)]:
        user.resize(*size)
        time.sleep(0.2)
    user.sees("─" * 200)
    user.resize(80, 24)
    assert eventually(lambda: user.screen == before), user.screen
    assert user.fact("cursor_x") == "10"


def test_escapes_and_markup_stay_text(start, server, project):
    fill(project, {"\x1b]0;named\a.txt": ""})
    title, clip = "\x1b]0;owned\a", "\x1b]52;c;aGk=\a"
    server.will(call("bash", command=f"printf '{title}\x1b[2J'; ls; false"))
    server.will(say("a \x1b", f"]0;split\a {clip} [/bold] <b>", " end"))
    user = start()
    user("set-option", "-g", "set-clipboard", "on")
    user.send("go")
    user.sees("\\x1b]0;split\\x07", "[/bold] <b> end", "\\x1b]0;named", "> go")
    user.send("/exit")
    user.sees("status 0")
    assert not re.search("owned|split|named", user.fact("pane_title")) and not user("list-buffers")


def test_mcp_servers_are_listed_used_and_ended_by_reload(start, server, project, hi):
    program, *args = command(tools=["ping"])
    servers = {"s": {"command": program, "args": args}}
    fill(project, {".mcp.json": json.dumps({"mcpServers": servers})})
    server.will(call("s_ping"), say("Pinged."))
    user = start("--approve")
    user.sees("mcp: 1/1 connected: s (1 tool)")
    listing = ["pgrep", "-P", str(user.pid), "-f", "scripted_server"]
    first = int(subprocess.check_output(listing))
    user.send("/reload")
    user.send("go")
    user.sees("✓ s_ping", "Pinged.")
    assert has_ended(first)


def test_copy_reaches_the_terminal_with_no_program_to_help(start, server):
    server.will(say("**Exactly** this."))
    user = start(env=["-u", "TMUX"])
    user("set-option", "-g", "set-clipboard", "on")
    user.send("go")
    user.send("/copy")
    user.sees("to the clipboard")
    assert user("show-buffer") == "**Exactly** this."


def test_no_color_leaves_only_weights(start, server):
    server.will(say("```python\nreturn 1\n```"))
    user = start(env=["NO_COLOR=1"])
    user.send("go")
    user.sees("return 1")
    assert not re.search(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]", user.painted)


def test_leaving_notes_the_lessons(shell, server, project):
    server.will(say("Ok."), say("- Use tabs."))
    shell.start("hi")
    shell.sees("provider:")
    shell.send("always use tabs")
    shell.send("/exit")
    shell.sees("remembered: Use tabs.", "status 0")
    assert (project / ".hi/memory.md").read_text() == "- Use tabs.\n"
    assert_restored(shell)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_and_restores_the_terminal(start, server, project, number):
    server.will(HANG)
    user = start()
    user.send("go")
    user.sees("\n  under way")
    os.kill(user.pid, number)
    user.sees("status 130", "hi --resume")
    assert has_ended(pid_in(project / "pid"))
    assert_restored(user)


def test_closing_the_window_ends_everything(start, server, project):
    server.will(HANG)
    user = start()
    user.send("go")
    command, own = pid_in(project / "pid"), user.pid
    user("new-window", "-d", ";", "kill-pane")
    assert has_ended(command) and has_ended(own)


@pytest.mark.parametrize("victim", ["ui.full.bars.queue", "commands.info.summarize"])
def test_a_bug_in_either_loop_restores_the_terminal(shell, victim):
    code = (
        "import hi.cli.agent, hi.ui.full.bars, hi.commands.info, itertools as i; n = i.count();"
        f"hi.{victim} = lambda *_: [] if 'bars' in {victim!r} and next(n) < 2 else 1 / 0;"
        "hi.cli.agent.main([])"
    )
    shell.start(sys.executable, "-c", code)
    shell.sees("ZeroDivisionError", "status 1")
    assert_restored(shell)


def test_ctrl_z_restores_the_terminal_and_fg_redraws(start):
    user = start()
    user.type("a draft")
    user.press("C-z")
    user.sees("Stopped")
    assert_restored(user)
    user.type("fg\n")
    user.sees("> a draft", "provider:")
    assert user.fact("alternate_on") == user.fact("mouse_any_flag") == "1"


def test_a_sentence_that_starts_with_y_accepts_no_plan(start, server):
    server.will(say("1. A."), say("1. A. 2. Tests."))
    user = start()
    user.send("/plan add a flag")
    user.sees("Carry out this plan?")
    user.press("y")
    user.press("o", "u")
    user.send(" forgot the tests")
    user.sees("2. Tests.", "Carry out this plan?")
    user.type("no\r")
    user.sees("planning: read-only", gone=["Carry out", "queued"])
    assert asked(server) == ["add a flag", "you forgot the tests"]


def test_steering_stops_at_a_command_and_is_kept_by_retry(start, server, drip):
    server.will(say("Noted."), say("Again."), say("Fresh."))
    user = start()
    drip.say("One.")
    for text in ("first", "never B", "/retry", "later"):
        user.send(text)
        user.sees("One.")
    user.press("C-s")
    user.sees("next step: never B", "queued: /retry", "queued: later")
    drip.end()
    user.sees("Fresh.")
    assert asked(server) == ["first", "never B", "first\n\nnever B", "later"]


def test_the_form_minds_variables_and_an_untrusted_project(shell, project, hi):
    own = '[profiles.a]\nbase_url = "http://127.0.0.1:${A}/v1"\napi_key = "sk-saved-1234"\n'
    config = user_config_file(hi.env)
    fill(config.parent, {config.name: own})
    fill(project, {"hi.toml": 'profiles.a.model = "theirs"'})
    shell.start("env", "A=1", "B=2", "EDITOR=x '", "hi")
    shell.sees("Trust these")
    shell.press("n")
    shell.sees("provider:")
    shell.send("/provider edit a")
    shell.sees(":${A}/v1", "Profile a", gone=["theirs"])
    shell.press("Tab", "Tab", "C-u", "http://127.0.0.1:${B}/v1", "Tab", "Enter")
    shell.sees("Remove the saved key")
    shell.press("y")
    shell.sees("Saved in")
    assert (
        config.read_text()
        == '[profiles.a]\nbase_url = "http://127.0.0.1:${B}/v1"\nprovider = "openai"\n'
    )
    shell.press("C-g")
    shell.sees("$EDITOR cannot be read")
    shell.type("/relo\r")
    shell.sees("Trust these")


def test_the_first_run_is_set_up_in_place(shell, server, hi):
    server.pages["/v1/models"] = {"data": [{"id": "only"}]}
    shell.start("env", "-u", "HI_MODEL", "-u", "HI_BASE_URL", f"OLLAMA_HOST={server.url}", "hi")
    for leaves_the_form in (True, False):
        shell.sees("on this machine", "▸", gone=["Base URL"])
        shell.type("own\r")
        shell.sees("Base URL")
        shell.press(*["Escape"] if leaves_the_form else [server.url, "Tab", "Enter"])
    shell.sees("▸ only")
    shell.press("Enter")
    shell.sees("provider: openai/only")
    assert server.url in user_config_file(hi.env).read_text()
