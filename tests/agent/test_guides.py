"""HI.md, AGENTS.md, CLAUDE.md and the project's memory."""

import json
import os

import pytest

from hi.agent.context.guides import Guides
from hi.config.paths import config_dir
from tests.agent.helpers import fill
from tests.agent.server import call, refuse, say


@pytest.fixture
def texts(project, env, events):
    def texts(root=project):
        return [guide.text for guide in Guides(root, env, events.append).standing(with_memory=True)]

    return texts


def test_guides_come_from_the_user_then_from_the_top_of_the_repository_down(texts, project, env):
    fill(config_dir(env), {"AGENTS.md": "user"})
    files = {"../AGENTS.md": "outside", ".git/HEAD": "", "HI.md": "hi", "AGENTS.md": "agents"}
    files |= {"CLAUDE.md": "unused", "a/CLAUDE.md": "claude", "a/b/AGENTS.md": "nested"}
    fill(project, files | {"a/.hi/memory.md": "memory"})
    assert texts(project / "a") == ["user", "hi", "agents", "claude", "memory"]


def test_a_guide_as_people_save_it_reads_the_same_and_comes_once(texts, project):
    fill(project, {"agents.MD": "\ufeffé\r\ntwo\r\n\r\n"})
    (project / "HI.md").symlink_to("agents.MD")
    assert texts() == ["é\ntwo"]


def test_a_long_guide_is_warned_of_and_not_cut(texts, project, events):
    fill(project, {"AGENTS.md": "x" * 50_001})
    assert texts() == ["x" * 50_001] and "50,001 characters" in events[0]


@pytest.mark.parametrize("target", ["../private", ".env", ".git/config", "utf16", "latin1", "huge"])
def test_a_guide_that_is_unsafe_or_unreadable_is_left_out_aloud(texts, project, events, target):
    files = {"../private": "a", ".env": "a", "utf16": "a".encode("utf-16"), "latin1": b"\xe9"}
    fill(project, files | {".git/config": "a", "huge": "x" * (2 << 20)})
    (project / "AGENTS.md").symlink_to(target)
    os.mkfifo(project / "HI.md")
    assert texts() == [] and "AGENTS.md is left out" in events[0]


@pytest.mark.parametrize("style", ["tools", "lean"])
def test_the_model_is_given_the_guides_and_the_memory(hi, server, project, style):
    fill(project, {"AGENTS.md": "Use tabs.", ".hi/memory.md": "- Tests are slow."})
    server.will(say("ok"), say("ok"))
    hi("--style", style, "why?")
    hi("--style", style, "--no-memory", "why?")
    first, second = map(json.dumps, server.requests)
    assert "Use tabs." in first and "Tests are slow." in first
    assert "Use tabs." in second and "Tests are slow." not in second


def test_a_nested_guide_comes_once_when_its_folder_is_first_touched(hi, server, project):
    fill(project, {"a": "", "web/AGENTS.md": "No jQuery.", "web/js/b": ""})
    server.will(*(call("read", path=name) for name in ("a", "web/js/b", "web/js/b")), say("ok"))
    hi("go")
    assert [json.dumps(each).count("No jQuery.") for each in server.requests] == [0, 0, 1, 1]


def test_lessons_are_added_to_the_memory_and_nothing_in_it_is_lost(hi, server, project):
    hi.env["HI_API_KEY"] = "sk-not-a-real-key"
    fill(project, {".hi/memory.md": "# Mine\r\n- Tests are slow."})
    server.will(say("Done."), say("Notes:\n- Tests are slow.\n* Use uv.\n- Key: sk-not-a-real-key"))
    assert hi("-q", "--remember", "set it up").stdout == "Done.\n"
    assert "set it up" in server.last_said() and hi.report["output_tokens"] == 20
    expected = b"# Mine\r\n- Tests are slow.\r\n- Use uv.\r\n- Key: [hidden key]\r\n"
    assert (project / ".hi/memory.md").read_bytes() == expected


@pytest.mark.parametrize("reply", [say("NOTHING"), refuse(401, "who?")])
def test_with_no_lesson_no_file_is_made_and_the_turn_still_counts(hi, server, project, reply):
    server.will(say("Done."), reply)
    assert hi("--remember", "go").returncode == 0 and not (project / ".hi").exists()
