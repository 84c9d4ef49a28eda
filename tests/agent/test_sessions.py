"""Sessions are saved as they happen, and whatever is left of one can be resumed."""

import json
import signal
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi.agent.session import entries
from hi.agent.session.entries import Asked, Compacted, Noted, Said, Saw
from hi.agent.session.store import SessionStore
from hi.config.keys import Keys
from hi.config.options import Options
from hi.config.paths import data_dir
from hi.llm.history import prepare
from hi.llm.messages import Image, Message, Reasoning, Role, Text, ToolCall, ToolResult
from tests.agent.helpers import fill, has_ended, pid_in, the_error
from tests.agent.server import call, calls, say

VERSION_1 = Path(__file__).with_name("session_v1.jsonl")
SEAL = {"signature": "c2ln"}
STEP = (Reasoning("", SEAL), Text("雪🙂"), ToolCall("1", "read", {"path": "é"}, seal=SEAL))
ENTRIES = [
    Asked(Message.user("look", Image("image/png", b"\x89\0"))),
    Said(Message(Role.ASSISTANT, STEP, "origin"), 120),
    Said(Message(Role.USER, (ToolResult("1", "half \ud83d", is_error=True),))),
    Noted("plan", "[x] look"),
    Compacted((Message(Role.ASSISTANT, STEP, "origin"),), Message.user("recap"), "summary"),
    Said(Message(Role.ASSISTANT, (ToolCall("2", "bash", {}, "cut off"),))),
    Saw({"/a": "00ff"}),
]


def saved(env):
    return sorted((data_dir(env) / "sessions").iterdir())


def said(request):
    return [message["content"] for message in request["messages"][1:]]


def opened(folder, root, warn=print, **options):
    return SessionStore(root, Options(sessions_dir=folder, **options), {}, Keys(), warn).open()


def test_continue_goes_on_exactly_where_the_last_run_ended(hi, server):
    server.will(call("bash", command="echo hi"), say("One."), say("Two."), say("Fresh."))
    hi("first")
    first = hi.report["session"]
    hi("-c", "second")
    assert server.requests[2]["messages"][:4] == server.requests[1]["messages"]
    assert said(server.requests[2])[3:] == ["One.", "second"] and hi.report["session"] == first
    hi("third")
    assert said(server.requests[3]) == ["third"]

    lines = hi("--list-sessions").stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["third", "first"] and first in lines[1]
    modes = [
        stat.S_IMODE(path.stat().st_mode) for path in (*saved(hi.env), saved(hi.env)[0].parent)
    ]
    assert modes == [0o600, 0o600, 0o700]


def test_a_small_model_is_reminded_of_the_earlier_words(hi, server):
    server.will(say("Ada."), say("1815."))
    hi("--style", "lean", "who wrote the first program?")
    hi("--style", "lean", "-c", "when was she born?")
    assert "User: who wrote the first program?\nYou: Ada." in server.last_said()


def test_no_save_reads_and_writes_nothing_and_the_folder_can_be_chosen(hi, server, tmp_path):
    server.will(*[say("ok")] * 3)
    hi("--no-save", "secret")
    assert hi.report["session"] is None and not (data_dir(hi.env) / "sessions").exists()
    hi("--sessions-dir", tmp_path / "own", "kept")
    (path,) = (tmp_path / "own").iterdir()
    before = path.read_bytes()
    hi("--sessions-dir", tmp_path / "own", "--resume", path.stem[-6:], "--no-save", "aside")
    assert said(server.requests[-1]) == ["kept", "ok", "aside"] and path.read_bytes() == before


def test_a_session_belongs_to_its_own_folder(hi, server, tmp_path):
    fill(tmp_path, {"shop/api/a": "", "shop-api/a": ""})
    server.will(*[say("ok")] * 4)
    ids = {}
    for name in ("shop/api", "shop-api"):
        hi.project = tmp_path / name
        hi(f"in {name}")
        ids[name] = hi.report["session"]
    hi.project = tmp_path / "shop/api"
    hi("-c", "more")
    assert said(server.requests[-1])[0] == "in shop/api"
    assert f"belongs to {tmp_path}/shop-api" in the_error(hi("--resume", ids["shop-api"], "go"), 2)

    hi.project = (tmp_path / "shop-api").rename(tmp_path / "moved")
    assert "no saved session" in the_error(hi("-c", "go"), 2)
    assert "in a copy" in hi("--resume", ids["shop-api"], "go").stderr
    assert said(server.requests[-1])[0] == "in shop-api"


@pytest.mark.parametrize("name", ["nope", "", "../x", "2"])
def test_a_name_that_fits_no_one_session_is_an_error(hi, name):
    fill(data_dir(hi.env) / "sessions", {"21.jsonl": "", "22.jsonl": ""})
    assert "--list-sessions" in the_error(hi("--resume", name, "go"), 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_kill_among_three_calls_keeps_the_finished_one_and_reruns_none(
    hi, server, project, number
):
    commands = ["echo x >> log; echo real", "echo $$ > pid; exec sleep 600", "echo y >> log"]
    server.will(calls(*(("bash", {"command": each}) for each in commands)), say("Done."))
    with hi.start("go") as process:
        sleeper = pid_in(project / "pid")
        process.send_signal(number)
    assert has_ended(sleeper)
    assert hi("-c", "go on").returncode == 0
    first, *others, request = said(server.requests[-1])[2:]
    assert (first, request) == ("real", "go on")
    assert len(others) == 2 and all("interrupted" in each for each in others)
    assert (project / "log").read_text() == "x\n"


def test_a_second_resumer_goes_on_in_a_copy(tmp_path, events):
    with opened(tmp_path, tmp_path) as first:
        first.conversation.add(Asked(Message.user("both")))
        with opened(tmp_path, tmp_path, events.append, resume=first.id) as second:
            first.conversation.tell("one")
            second.conversation.tell("two")
    assert "is in use" in events[0]
    for session, words in ((first, "one"), (second, "two")):
        with opened(tmp_path, tmp_path, resume=session.id) as again:
            assert [message.text for message in again.conversation.messages] == ["both", words]


def test_a_file_cut_at_any_byte_resumes_and_resumes_again(tmp_path):
    with opened(tmp_path / "whole", tmp_path) as session:
        for entry in ENTRIES:
            session.conversation.add(entry)
    data = (tmp_path / "whole" / f"{session.id}.jsonl").read_bytes()
    for size in range(len(data) + 1):
        folder, warnings = tmp_path / str(size), []
        fill(folder, {"cut.jsonl": data[:size]})
        whole = max((data[: size + 1].count(b"\n")) - 1, 0)
        with opened(folder, tmp_path, warnings.append, resume="cut") as resumed:
            expected = type(resumed.conversation)(ENTRIES[:whole])
            assert resumed.conversation.history == expected.history
            resumed.conversation.add(Asked(Message.user("next")))
        is_mid_line = b"\n" not in data[size - 1 : size + 1] and size > 0
        assert any("damaged" in each for each in warnings) == is_mid_line
        with opened(folder, tmp_path, warnings.append, continue_latest=True) as again:
            assert again.conversation.history == (*expected.history, Message.user("next"))
            assert prepare(again.conversation.history, "origin")[-1].role is Role.USER


@pytest.mark.parametrize("junk", [b"\0" * 500, b"\xff\xfe\n", b'{"type":"message"}\n', b"[1]\n"])
def test_damage_in_the_middle_costs_no_whole_record(tmp_path, events, junk):
    lines = VERSION_1.read_bytes().replace(b"/project", bytes(tmp_path)).splitlines(keepends=True)
    fill(
        tmp_path, {"a.jsonl": b"".join(lines), "b.jsonl": b"".join([*lines[:2], junk, *lines[2:]])}
    )
    with (
        opened(tmp_path, tmp_path, events.append, resume="a") as clean,
        opened(tmp_path, tmp_path, events.append, resume="b") as damaged,
    ):
        assert vars(damaged.conversation) | {"_save": 0} == vars(clean.conversation) | {"_save": 0}
    assert len(events) == 1 and "damaged" in events[0]


def test_the_first_format_still_opens():
    records = map(json.loads, VERSION_1.read_text().splitlines())
    assert [entries.from_json(record) for record in records] == [None, *ENTRIES]


texts = st.text(st.characters() | st.sampled_from("\n\0\u2028\ud83d"), max_size=8)
objects = st.dictionaries(st.text(max_size=3), st.none() | st.integers() | st.text(max_size=3))
parts = st.one_of(
    st.builds(Text, texts, objects),
    st.builds(Reasoning, texts, objects),
    st.builds(Image, texts, st.binary()),
    st.builds(ToolCall, texts, texts, objects, st.none() | texts, objects),
    st.builds(ToolResult, texts, texts, st.booleans()),
)


@given(st.builds(Message, st.sampled_from(Role), st.lists(parts, max_size=4).map(tuple), texts))
def test_any_message_comes_back_as_it_was(message):
    assert entries.from_json(json.loads(json.dumps(entries.to_json(Said(message))))) == Said(
        message
    )


def test_a_newer_format_is_refused_and_left(hi, project):
    header = json.dumps({"type": "session", "version": 2, "root": str(project)}) + "\n"
    fill(data_dir(hi.env), {"sessions/new.jsonl": header})
    assert "newer hi" in the_error(hi("-c", "go"), 2)
    assert saved(hi.env)[0].read_text() == header


def test_no_key_is_saved(hi, server, project):
    hi.env["HI_API_KEY"] = key = "sk-not-a-real-key"
    fill(project, {".env": key})
    server.will(call("bash", command="cat .env"), say("ok"))
    hi(f"is {key} mine?")
    assert saved(hi.env)[0].read_text().count("[hidden key]") == 2
    assert not [path for path in data_dir(hi.env).rglob("*.json*") if key in path.read_text()]


def test_a_session_that_cannot_be_saved_is_one_warning(hi, server, project):
    fill(project, {"file": ""})
    server.will(call("bash", command="true"), say("ok"))
    done = hi("-q", "--sessions-dir", "file/sessions", "go")
    assert (done.returncode, done.stderr.count("cannot save the session")) == (0, 1)
