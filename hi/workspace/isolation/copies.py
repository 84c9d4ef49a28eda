"""Builds a copy of a snapshot, as a workspace of its own. The user's repository is only read."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import trio

from hi.config.paths import data_dir
from hi.config.schema import ToolSettings
from hi.workspace.history.git import (
    Git,
    as_checkpoint_error,
    git_in,
    repository_top,
)
from hi.workspace.history.pruning import days_since_change
from hi.workspace.history.snapshots import Snapshot, check_out
from hi.workspace.history.store import open_store, try_lock
from hi.workspace.isolation.environment import OutsidePython
from hi.workspace.isolation.provisions import Relocation, is_build_folder, provide
from hi.workspace.workspace import Workspace, open_workspace

# After Ctrl-C. What is left then goes with the next copy.
_HASTY_REMOVAL_SECONDS = 2


class Copy(NamedTuple):
    workspace: Workspace
    relocate: Relocation
    """For a command that names the original by its path."""


@asynccontextmanager
async def isolated_copy(workspace: Workspace, snapshot: Snapshot) -> AsyncIterator[Copy]:
    """A copy that is deleted on leaving. Raises CheckpointError if none can be made.

    It is not in the temp folder, which is often too small, and out of reach of hard links.
    """
    parent = data_dir(workspace.env) / "scratch"
    with as_checkpoint_error():
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=parent)).resolve()
        lock = try_lock(folder)
    assert lock is not None, "nobody else locks a folder this new"
    try:
        async with open_copy(workspace, snapshot, folder) as copy:
            yield copy
    except BaseException:
        with trio.move_on_after(_HASTY_REMOVAL_SECONDS, shield=True):
            await trio.to_thread.run_sync(_clear_away, folder, abandon_on_cancel=True)
        raise
    else:
        await trio.to_thread.run_sync(_clear_away, folder, abandon_on_cancel=True)
    finally:
        os.close(lock)


@asynccontextmanager
async def open_copy(workspace: Workspace, snapshot: Snapshot, folder: Path) -> AsyncIterator[Copy]:
    """Fill an empty folder, which the caller owns, with the snapshot and with the ignored files as
    they are now. Raises CheckpointError."""
    with as_checkpoint_error():
        root = await _lay_out(workspace, snapshot, folder)
        python = await OutsidePython.of(workspace)
        moves = {workspace.root: root}
        if python.venv and python.editable:
            moves[python.venv] = folder / "venv"
        relocate = Relocation(moves)
        ignored = [workspace.root / name for name in snapshot.uncovered]
        await trio.to_thread.run_sync(
            provide, [*ignored, *moves.keys() - {workspace.root}], relocate
        )

    env = {name: relocate(value) for name, value in workspace.env.items()}
    env |= python.variables(relocate, env)
    # Cargo tells builds apart by their times, so a shared folder would give one tree the other's.
    env["CARGO_TARGET_DIR"] = str(root / "target")
    same_keys = ToolSettings(pass_env=tuple(workspace.shell.env))
    async with open_workspace(root, env, workspace.keys, same_keys) as copy:
        yield Copy(copy, relocate)


async def _lay_out(workspace: Workspace, snapshot: Snapshot, folder: Path) -> Path:
    """Returns the copy's root, which has the original's name, and its place in the repository."""
    original, git = workspace.root, git_in(workspace)
    repository = await repository_top(git)
    top = repository or original
    new_top = folder / "tree" / top.name
    root = new_top / original.relative_to(top)
    root.mkdir(parents=True)
    if repository:
        await _borrow_history(git, new_top)
    _link_surroundings(original, root, top)
    async with open_store(workspace) as store:
        await check_out(store, snapshot, root)
    return root


async def _borrow_history(git: Git, new_top: Path) -> None:
    """A repository of the copy's own, for tests and builds that ask git.

    A worktree would leave its entry in the user's, and share branches, hooks and the stash with
    it. A clone would run `upload-pack` there, under that repository's settings.
    """
    asked = await git.run("rev-parse", "--show-object-format", "--git-common-dir")
    algorithm, _, common = os.fsdecode(asked.removesuffix(b"\n")).partition("\n")
    theirs, ours = (git.folder / common).resolve(), new_top / ".git"
    own = replace(git, folder=new_top).using(
        GIT_DEFAULT_HASH=algorithm, GIT_DEFAULT_REF_FORMAT="files"
    )
    await own.run("init", "--quiet", "--template=")
    (ours / "objects/info/alternates").write_bytes(bytes(theirs / "objects"))
    (ours / "packed-refs").write_bytes(await git.run("show-ref", "--heads", "--tags", ok=(0, 1)))
    (ours / "info").mkdir(exist_ok=True)
    for name in ("shallow", "info/exclude"):
        if (theirs / name).is_file():
            shutil.copyfile(theirs / name, ours / name)
    if commit := await git.run("rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1)):
        (ours / "HEAD").write_bytes(commit)
        await own.run("read-tree", "HEAD")


def _link_surroundings(original: Path, root: Path, top: Path) -> None:
    """A package in a larger repository needs its neighbours, and the settings above it."""
    while original != top:
        for each in original.parent.iterdir():
            if each != original and each.name != ".git" and not is_build_folder(each):
                (root.parent / each.name).symlink_to(each)
        original, root = original.parent, root.parent


def _clear_away(folder: Path) -> None:
    """Also what other processes left behind, once it is too old to be about to be locked."""
    shutil.rmtree(folder, ignore_errors=True)
    for other in folder.parent.iterdir():
        with suppress(OSError):  # another hi is clearing it away
            if days_since_change(other) > 1 / 24 and (lock := try_lock(other)) is not None:
                shutil.rmtree(other, ignore_errors=True)
                os.close(lock)
