"""A turn's record: when it is taken, where it is kept, and what happens if there can be none."""

import os
import time
from dataclasses import replace

import pytest
import trio
import trio.testing

from hi.config.keys import Keys
from hi.errors import HiError
from hi.workspace.checkpoints import record_turn
from hi.workspace.history import pruning, survey
from hi.workspace.history.store import open_store, stores_folder
from hi.workspace.undo import undo
from hi.workspace.workspace import open_workspace
from tests.agent.helpers import fill
from tests.workspace.helpers import commit_all, remove, turn


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


async def test_a_turn_that_never_writes_starts_no_checkpoint(workspace, project, mock_clock):
    async with record_turn(workspace, "a question", pytest.fail) as record:
        await trio.testing.wait_all_tasks_blocked()
        fill(project, {"by-the-user": ""})
    assert record.changed_files == () and not stores_folder(workspace.env).exists()


async def test_the_checkpoint_is_taken_while_the_model_thinks(workspace, project):
    fill(project, {"a": ""})
    async with record_turn(workspace, "a question", pytest.fail):
        with trio.fail_after(60):
            while not any(stores_folder(workspace.env).glob("*/git/index")):
                await trio.sleep(0.01)
        fill(project, {"by-the-user": ""})
    with pytest.raises(HiError, match="no turn to undo"):
        await undo(workspace)


async def test_a_turn_that_fails_or_is_cancelled_is_recorded(workspace, project):
    with pytest.RaisesGroup(HiError):
        async with turn(workspace) as failed:
            fill(project, {"a": ""})
            raise HiError("no model")
    with trio.CancelScope() as scope:
        async with turn(workspace) as cancelled:
            fill(project, {"b": ""})
            scope.cancel()
            await trio.sleep_forever()
    assert (failed.changed_files, cancelled.changed_files) == (("a",), ("b",))
    assert (await undo(workspace)).restored == ("b",)


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("HOME", ".", "your whole home"),
        ("PATH", "empty", "git is not installed"),
        ("XDG_DATA_HOME", "file", "Not a directory"),
    ],
)
async def test_without_a_checkpoint_the_turn_runs(workspace, project, variable, value, reason):
    fill(project, {"file": ""})
    hindered = replace(workspace, env={**workspace.env, variable: str(project / value)})
    warnings = []
    async with turn(hindered, warnings=warnings) as record:
        await record.ready()
    (warning,) = warnings
    assert warning.startswith("this turn cannot be undone") and reason in warning


@pytest.mark.parametrize("limit", ["MAX_NEW_FILES", "MAX_NEW_BYTES"])
async def test_an_enormous_tree_gets_no_checkpoint(workspace, project, monkeypatch, limit):
    monkeypatch.setattr(survey, limit, 2)
    fill(project, {"a/1": "1", "a/2": "2", "a/3": "3"})
    warnings = []
    async with turn(workspace, warnings=warnings):
        pass
    assert "this folder has over" in warnings[0]


async def test_the_store_is_private_and_never_part_of_a_checkpoint(workspace, project):
    inside = replace(workspace, env={**workspace.env, "XDG_DATA_HOME": str(project)})
    async with turn(inside) as record:
        fill(project, {"a": ""})
    assert record.changed_files == ("a",) and (await undo(inside)).warnings == ()
    assert (project / "hi/checkpoints").stat().st_mode & 0o777 == 0o700


async def test_the_ignore_rules_above_a_subfolder_count_unless_they_ignore_it(workspace, project):
    fill(project, {".gitignore": "*.log\nscratch/\n", "app/a": "", "scratch/a": ""})
    commit_all(project)
    for folder, changed in (("app", ("b",)), ("scratch", ("b", "b.log"))):
        async with open_workspace(project / folder, workspace.env, Keys()) as sub:
            async with turn(sub) as record:
                fill(sub.root, {"b": "", "b.log": ""})
            assert record.changed_files == changed


async def test_turns_in_one_folder_share_the_store(workspace, project):
    async def write(name):
        async with turn(workspace):
            fill(project, {name: name})

    async with trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(write, name)
    for _ in "abcd":
        await undo(workspace)
    assert list(project.iterdir()) == []


async def test_a_damaged_index_costs_one_checkpoint(workspace, project):
    async with turn(workspace):
        fill(project, {"a": "1"})
    (index,) = stores_folder(workspace.env).glob("*/git/index")
    index.write_bytes(b"\0" * 100)
    async with turn(workspace, warnings=[]):
        pass
    async with turn(workspace) as record:
        fill(project, {"a": "2"})
    assert record.changed_files == ("a",)


async def test_old_turns_go_with_the_contents_that_only_they_need(workspace, project, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_TURNS", 2)
    for text in ("first", "second", "third", "fourth"):
        async with turn(workspace):
            fill(project, {"a": text})
    async with open_store(workspace) as store:
        age(store.folder.rglob("*"), days=2)
        await pruning.prune(store)
        contents = await store.git.run("cat-file", "--batch", "--batch-all-objects")
    assert b"first" not in contents and b"second" in contents
    for text in ("third", "second"):
        await undo(workspace)
        assert (project / "a").read_text() == text
    with pytest.raises(HiError, match="no turn to undo"):
        await undo(workspace)


@pytest.mark.parametrize(("days", "kept"), [(29, ["new"]), (31, [])])
async def test_what_undo_set_aside_is_kept_for_a_month(workspace, project, days, kept):
    async with turn(workspace):
        fill(project, {"a": "new"})
    await undo(workspace)
    async with open_store(workspace) as store:
        (store.folder / "pruned").touch()
        age(store.folder.rglob("*"), days)
        await pruning.prune(store)
    assert [path.read_text() for path in store.folder.glob("undone/*/a")] == kept


async def test_the_stores_of_forgotten_folders_are_deleted(workspace, tmp_path):
    folders = {}
    for name, days in {"in-use": 20, "idle": 31, "gone": 2, "just-gone": 0}.items():
        (tmp_path / name).mkdir()
        async with open_store(replace(workspace, root=tmp_path / name)) as store:
            folders[name] = store.folder
        age([store.folder], days)
        if "gone" in name:
            remove(tmp_path / name)
    async with open_store(workspace) as store:
        await pruning.prune(store)
    assert [name for name, folder in folders.items() if folder.exists()] == ["in-use", "just-gone"]
