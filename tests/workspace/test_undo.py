"""Undo takes back the turn's work, all of it, and nobody else's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from hi.errors import HiError
from hi.workspace.history import journal
from hi.workspace.history.store import open_store
from hi.workspace.roles import CACHE_SIGNATURE
from hi.workspace.undo import undo
from tests.agent.helpers import fill
from tests.workspace.helpers import commit_all, git, remove, tree, turn


async def test_later_work_stays_and_the_conflict_is_named(workspace, project):
    fill(project, {"both": "old", "turn": "old", "user": "old", "gone": "old"})
    async with turn(workspace, "edit things") as record:
        fill(project, {"both": "turn", "turn": "turn", "new/a": "turn", "new/b": "turn"})
        remove(project / "gone")
    assert record.changed_files == ("both", "gone", "new/a", "new/b", "turn")
    fill(project, {"both": "user", "user": "user", "new/b": "user", "new/notes.txt": "user"})

    undone = await undo(workspace)
    assert (undone.label, undone.warnings) == ("edit things", ())
    assert (undone.restored, undone.conflicts) == (("gone", "new/a", "turn"), ("both", "new/b"))
    texts = {name: content for name, (_, content) in tree(project).items() if content}
    by_user = dict.fromkeys(["both", "user", "new/b", "new/notes.txt"], b"user")
    assert texts == by_user | {"turn": b"old", "gone": b"old"}


async def test_work_between_two_turns_survives_undoing_both(workspace, project):
    async with turn(workspace):
        fill(project, {"a": "first"})
    fill(project, {"a": "user"})
    async with turn(workspace):
        fill(project, {"a": "second"})
    async with turn(workspace, "changes nothing"):
        pass
    assert (await undo(workspace)).restored == ("a",)
    assert (await undo(workspace)).conflicts == ("a",)
    assert (project / "a").read_text() == "user"


async def test_nothing_is_restored_through_a_link_made_later(workspace, project, tmp_path):
    fill(project, {"src/a": "old"})
    async with turn(workspace):
        remove(project / "src/a")
    (tmp_path / "elsewhere").mkdir()
    remove(project / "src")
    (project / "src").symlink_to(tmp_path / "elsewhere")
    assert (await undo(workspace)).conflicts == ("src/a",)
    assert tree(tmp_path / "elsewhere") == {}


@pytest.mark.parametrize("rules", [".gitignore", ".git/info/exclude"])
async def test_what_a_turn_stops_ignoring_is_not_taken_for_new(workspace, project, rules):
    git(project, "init", "-q")
    fill(project, {rules: "data/\n.env\n", "data/a": "1", "data/b": "2", ".env": "old"})
    async with turn(workspace) as record:
        fill(project, {rules: "", ".env": "new", "data/b": "3", "other": "new"})
    assert not {".env", "data/a", "data/b"} & set(record.changed_files)

    warning = (await undo(workspace)).warnings[0]
    assert "not put back" in warning and warning.endswith(".env, data")
    assert (project / "data/a").read_text() == "1" and (project / ".env").read_text() == "new"
    assert not (project / "other").exists()


async def test_an_ignored_folder_that_the_turn_renamed_is_not_deleted(workspace, project):
    fill(project, {".gitignore": "data/\n", "data/only-copy": "1"})
    async with turn(workspace):
        (project / "data").rename(project / "kept")
    assert "kept/only-copy" in (await undo(workspace)).warnings[0]
    assert (project / "kept/only-copy").read_text() == "1"


def set_aside(undone):
    """The texts in the folder that the last warning names."""
    folder = Path(undone.warnings[-1].partition(" days in ")[2])
    assert folder.is_absolute()
    return {name: content for name, (_, content) in tree(folder).items() if content}


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("mkdir new; mv .env new/env; echo + >> new/env", {"new/env": b"secret+\n"}),
        ("mv data samples; echo + >> samples/x", {"samples/x": b"rows+\n"}),
        ("cp data/x copy; rm data/x", {"copy": b"rows"}),
        ("cat .env > copy; : > .env", {"copy": b"secret"}),
        ("cat .env >> a; rm .env", {"a": b"oldsecret"}),
        ("mv .env a", {"a": b"secret"}),
        ("rm -r data; echo source > b", {"b": b"source\n"}),
    ],
)
async def test_what_may_hold_an_ignored_file_is_set_aside(workspace, project, command, kept):
    fill(project, {".gitignore": ".env\ndata/\n", ".env": "secret", "data/x": "rows", "a": "old"})
    async with turn(workspace):
        subprocess.run(command, shell=True, cwd=project, check=True)
    undone = await undo(workspace)
    assert set_aside(undone) == kept and undone.restored == tuple(kept)
    assert tree(project).keys() <= {".gitignore", ".env", "data", "data/x", "a"}
    assert (project / "a").read_text() == "old"


async def test_a_copy_is_set_aside_if_its_original_went_after_the_turn(workspace, project):
    fill(project, {".gitignore": ".env\n", ".env": "secret"})
    async with turn(workspace):
        fill(project, {"copy": "secret"})
    async with turn(workspace):
        remove(project / ".env")
    assert len((await undo(workspace)).warnings) == 1
    assert set_aside(await undo(workspace)) == {"copy": b"secret"}


@pytest.mark.parametrize(("inspected", "warnings"), [(3, 0), (2, 1)])
async def test_an_untouched_ignored_folder_is_in_doubt_only_if_vast(
    workspace, project, monkeypatch, inspected, warnings
):
    monkeypatch.setattr(journal, "_MOST_INSPECTED", inspected)
    fill(project, {".gitignore": "data/\n", "data/x": "", "data/y": ""})
    async with turn(workspace):
        fill(project, {"a": "new"})
    assert len((await undo(workspace)).warnings) == warnings


async def test_files_stay_covered_whatever_the_ignore_rules_say(workspace, project):
    fill(project, {".gitignore": "build/\n", "build/forced": "old", "build/out": "", "a": "old"})
    commit_all(project)
    git(project, "add", "--force", "build/forced")
    async with turn(workspace) as record:
        fill(project, {".gitignore": "build/\na\n", "a": "new", "build/forced": "new"})
    assert record.changed_files == (".gitignore", "a", "build/forced")


async def test_caches_and_installed_packages_need_no_ignore_rule(workspace, project):
    litter = ["__pycache__/a.pyc", "node_modules/a/b", "env/pyvenv.cfg", "target/a"]
    async with turn(workspace) as record:
        fill(project, dict.fromkeys([*litter, "src/target/a.rs", "src/__pycache__/a.pyc"], ""))
        fill(project, {"target/CACHEDIR.TAG": CACHE_SIGNATURE})
    assert record.changed_files == ("src/target/a.rs",)
    assert (await undo(workspace)).warnings == () and not (project / "src").exists()


async def test_the_users_repository_is_not_touched(workspace, project):
    fill(project, {"a": "1\n", "b": "1\n"})
    commit_all(project)
    fill(project, {"a": "stashed\n"})
    git(project, "stash")
    fill(project, {"b": "staged\n"})
    git(project, "add", "b")
    repository = tree(project / ".git")
    async with turn(workspace):
        fill(project, {"a": "turn\n", "b": "turn\n"})
    assert tree(project / ".git") == repository

    git(project, "commit", "-qam", "after the checkpoint")
    repository = tree(project / ".git")
    assert (await undo(workspace)).restored == ("a", "b")
    assert tree(project / ".git") == repository and (project / "b").read_text() == "staged\n"


async def test_a_repositorys_settings_convert_nothing_and_run_nothing(workspace, project, tmp_path):
    attributes = "* text eol=lf ident filter=lfs\n*.16 working-tree-encoding=UTF-16\n"
    fill(project, {"crlf": "a\r\n$Id$\r\n", "a.16": "é".encode("utf-16"), ".gitignore": "x\n"})
    commit_all(project)
    fill(project, {".gitattributes": attributes, "x": ""})
    trap = tmp_path / "hooks/post-index-change"
    fill(tmp_path, {trap: f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    trap.chmod(0o755)
    for key in ("core.fsmonitor", "filter.lfs.clean", "filter.lfs.smudge", "core.pager"):
        git(project, "config", key, str(trap))
    git(project, "config", "core.hooksPath", str(trap.parent))
    git(project, "config", "core.autocrlf", "true")

    before = tree(project)
    async with turn(workspace):
        fill(project, {"crlf": "a\n$Id$\n", "a.16": ""})
    await undo(workspace)
    assert tree(project) == before and not (tmp_path / "ran").exists()
    git(project, "ls-files")
    assert (tmp_path / "ran").exists(), "the trap works"


async def test_a_nested_repository_is_covered_like_any_folder(workspace, project):
    fill(project, {"vendor/lib/a": "old"})
    commit_all(project / "vendor/lib")
    commit_all(project)
    before = tree(project)
    for name in ("vendor/lib/a", "vendor/lib/b"):
        async with turn(workspace) as record:
            fill(project, {name: "new"})
        assert record.changed_files == (await undo(workspace)).restored == (name,)
    assert tree(project) == before


async def test_a_huge_file_is_skipped_with_one_notice_and_left_alone(workspace, project):
    fill(project, {"huge.bin": "", "grows": "old"})
    os.truncate(project / "huge.bin", 4 << 30)
    os.mkfifo(project / "pipe")
    warnings = []
    for text in ("1", "2"):
        async with turn(workspace, warnings=warnings):
            fill(project, {"a": text})
            os.truncate(project / "grows", 1 << 30 if text == "2" else 3)
    assert warnings == ["undo does not cover files over 32 MiB: huge.bin"]
    undone = await undo(workspace)
    assert (undone.restored, undone.conflicts) == (("a",), ("grows",))
    assert (project / "huge.bin").stat().st_size == 4 << 30


async def test_a_change_that_keeps_size_and_times_is_seen(workspace, project):
    fill(project, {"a": "old"})
    os.utime(project / "a", (1, 1))
    async with turn(workspace) as record:
        fill(project, {"a": "new"})
        os.utime(project / "a", (1, 1))
    assert record.changed_files == ("a",)


KILLED_TURN = """
import os, pathlib, signal, sys, trio
from hi.config.keys import Keys
from hi.workspace.checkpoints import record_turn
from hi.workspace.workspace import open_workspace

async def main():
    async with open_workspace(pathlib.Path(), os.environ, Keys()) as workspace:
        async with record_turn(workspace, "killed", print) as record:
            await record.ready()
            os.system(sys.argv[1])
            os.kill(os.getpid(), signal.SIGKILL)

trio.run(main)
"""


async def killed_turn(workspace, command):
    program = [sys.executable, "-c", KILLED_TURN, command]
    killed = subprocess.run(program, cwd=workspace.root, env=workspace.env, capture_output=True)
    assert killed.returncode == -9
    async with open_store(workspace) as store:
        while not journal.killed_turns(store):
            await trio.sleep(0.01)
    await trio.sleep(0.05)  # files' times move in ticks


@pytest.mark.parametrize("another_turn_follows", [False, True])
async def test_a_killed_turn_is_undone_without_later_work(workspace, project, another_turn_follows):
    fill(project, {"turn": "old", "both": "old", "user": "old", "gone": "old"})
    await killed_turn(workspace, "echo turn | tee turn both new; rm gone")
    fill(project, {"both": "user", "user": "user", "notes": "user"})
    if another_turn_follows:
        async with turn(workspace):
            fill(project, {"turn": "next"})
        await undo(workspace)

    undone = await undo(workspace)
    assert (undone.label, undone.restored) == ("killed", ("gone", "new", "turn"))
    assert undone.warnings == (
        "the turn was killed; changed after that, and left: both, notes, user",
        "the turn was killed; perhaps deleted after that: gone",
    )
    by_user = dict.fromkeys(["both", "user", "notes"], b"user")
    texts = {name: content for name, (_, content) in tree(project).items()}
    assert texts == by_user | {"turn": b"old", "gone": b"old"}


@pytest.mark.parametrize("name", ["covered", "ignored"])
async def test_a_killed_turn_with_nothing_to_take_back_is_not_passed_over(workspace, project, name):
    fill(project, {".gitignore": "ignored\n"})
    async with turn(workspace):
        fill(project, {"earlier": "good"})
    await killed_turn(workspace, f"echo bad > {name}")
    fill(project, {name: "worse"})

    undone = await undo(workspace)
    (warning,) = undone.warnings
    assert (undone.label, undone.restored) == ("killed", ()) and warning.endswith(f": {name}")
    assert (await undo(workspace)).restored == ("earlier",)


async def test_damage_to_the_store_is_an_error_that_costs_one_turn(workspace, project):
    for text in ("1", "2"):
        async with turn(workspace):
            fill(project, {text: text})
    async with open_store(workspace) as store:
        journal.done_turns(store)[-1].write_text('["cut')
    with pytest.raises(HiError, match=r"cannot undo: .* damaged"):
        await undo(workspace)
    assert (await undo(workspace)).restored == ("1",)
