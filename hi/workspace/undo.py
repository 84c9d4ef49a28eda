"""Takes back the latest turn. A file is put back only if it is still as the turn left it.

Whatever undo deletes or overwrites, it first sets aside. Nothing tells where a file's content came
from: after `cat .env >> notes; rm .env`, the turn's work is also the user's only copy.
"""

import hashlib
import os
import secrets
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from hi.errors import HiError
from hi.wording import some_of
from hi.workspace.bytecode import drop_stale_bytecode
from hi.workspace.history import journal
from hi.workspace.history.git import CheckpointError
from hi.workspace.history.pruning import MOST_DAYS
from hi.workspace.history.snapshots import Change, Entry, take_snapshot
from hi.workspace.history.store import Store, open_store
from hi.workspace.history.survey import MAX_FILE_BYTES
from hi.workspace.workspace import Workspace

_FILES_IN_MEMORY = 200


class NothingToUndo(HiError):
    pass


@dataclass(frozen=True)
class Undone:
    label: str
    restored: tuple[str, ...]
    """Files that are again as before the turn, which for a new file means deleted."""
    conflicts: tuple[str, ...]
    """Files that changed again after the turn, and stay as they are."""
    warnings: tuple[str, ...]

    @property
    def leftovers(self) -> str:
        names = ", ".join(self.conflicts)
        return names and f"changed since the turn, so left as they are: {names}"


async def undo(workspace: Workspace, *, only: str | None = None) -> Undone:
    """Undo the latest turn that changed something and is not yet undone, or else that with the
    id `only`.

    Raises NothingToUndo if there is none. After any other error, or a kill, undo can be run again.
    """
    try:
        async with open_store(workspace) as store:
            if journal.killed_turns(store):
                await journal.close_killed_turns(store, await take_snapshot(store))
            turns = [each for each in journal.done_turns(store) if only in (None, each.stem)]
            if not turns:
                raise NothingToUndo("there is no turn to undo in this folder")
            return await _undo_turn(store, turns[-1])
    except CheckpointError as error:
        raise HiError(f"cannot undo: {error}") from error


async def _undo_turn(store: Store, record: Path) -> Undone:
    turn = journal.read_turn(record)
    aside = store.folder / "undone" / record.stem
    lost = await trio.to_thread.run_sync(journal.perhaps_lost, store.workspace.root, record)
    restored, conflicts = await _revert(store, turn.changes, aside)
    warnings = list(turn.warnings)
    if lost and aside.exists():
        warnings.append(
            f"the turn's files may hold the only copy of something from {some_of(lost)}; "
            f"they are kept for {MOST_DAYS} days in {aside}"
        )
    record.unlink()
    return Undone(turn.label, restored, conflicts, tuple(warnings))


async def _revert(
    store: Store, changes: list[Change], aside: Path
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The files that were restored, and those in conflict."""
    root = store.workspace.root
    due, conflicts = await trio.to_thread.run_sync(_sort_out, root, changes)
    await trio.to_thread.run_sync(_set_aside, root, due, aside)
    await trio.to_thread.run_sync(_remove_new, root, due)
    to_write = [(path, old) for path, old, _ in due if old]
    for start in range(0, len(to_write), _FILES_IN_MEMORY):
        batch = to_write[start : start + _FILES_IN_MEMORY]
        contents = await store.read([old.blob for _, old in batch if old.blob])
        conflicts |= await trio.to_thread.run_sync(_write_old, root, batch, contents)
    # Last, and from the bottom up, since a folder's mode may forbid writing to it.
    for path, old in reversed(to_write):
        if not old.blob and path not in conflicts:
            (root / path).chmod(stat.S_IMODE(old.mode))

    files = {change.path for change in changes if change.is_of_file}
    restored = files & {change.path for change in due} - conflicts
    for folder in {(root / path).parent for path in restored}:
        drop_stale_bytecode(folder)
    return tuple(sorted(restored)), tuple(sorted(files & conflicts))


def _sort_out(root: Path, changes: list[Change]) -> tuple[list[Change], set[str]]:
    """The changes that still stand, and the paths that somebody has changed again."""
    due, conflicts = [], set()
    for change in changes:
        present = _entry_at(root / change.path)
        # An undo that was cut short may have removed what stood in the way, and got no further.
        if present == change.new or (present is None and _changes_kind(change)):
            due.append(change)
        elif present != change.old:
            conflicts.add(change.path)
    return due, conflicts


def _changes_kind(change: Change) -> bool:
    """Whether a folder became a file, or a file a folder."""
    return bool(change.old and change.new and bool(change.old.blob) != bool(change.new.blob))


def _entry_at(path: Path) -> Entry | None:
    if _is_behind_link(path) or not os.path.lexists(path):
        return None
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        content = os.readlink(bytes(path))  # noqa: PTH115 (a Path would tidy the target)
    elif stat.S_ISREG(mode) and path.stat().st_size <= MAX_FILE_BYTES:
        content = path.read_bytes()
    else:
        return Entry(mode)
    header = b"blob %d\0" % len(content)
    return Entry(mode, hashlib.sha1(header + content, usedforsecurity=False).hexdigest())


def _is_behind_link(path: Path) -> bool:
    return os.path.realpath(path.parent) != str(path.parent)


def _set_aside(root: Path, changes: list[Change], aside: Path) -> None:
    """It adds to the copies of an undo that was cut short."""
    for name, _, new in changes:
        if new and new.blob and os.path.lexists(root / name):
            copy = aside / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copy(root / name, copy, follow_symlinks=False)


def _remove_new(root: Path, changes: list[Change]) -> None:
    for name, _, new in changes:
        if new and not new.blob and (root / name).is_dir() and not os.access(root / name, os.W_OK):
            (root / name).chmod(stat.S_IMODE(new.mode) | stat.S_IWUSR)
    for change in reversed(changes):
        if change.new and (change.old is None or _changes_kind(change)):
            path = root / change.path
            if change.new.blob:
                path.unlink(missing_ok=True)
            else:
                shutil.rmtree(path / "__pycache__", ignore_errors=True)
                with suppress(OSError):  # it holds something that is not the turn's
                    path.rmdir()


def _write_old(root: Path, entries: list[tuple[str, Entry]], blobs: dict[str, bytes]) -> set[str]:
    """Returns the paths where later work stands in the way."""
    blocked = set()
    for name, entry in entries:
        path = root / name
        if _is_behind_link(path):
            blocked.add(name)
            continue
        try:
            (path.parent if entry.blob else path).mkdir(parents=True, exist_ok=True)
            if entry.blob:
                _replace(path, entry.mode, blobs[entry.blob])
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            blocked.add(name)
    return blocked


def _replace(path: Path, mode: int, content: bytes) -> None:
    draft = path.with_name(f".hi-{secrets.token_hex(6)}")
    try:
        if stat.S_ISLNK(mode):
            draft.symlink_to(os.fsdecode(content))
        else:
            draft.touch(mode=0o600)
            draft.write_bytes(content)
            with suppress(FileNotFoundError, PermissionError):
                owner = path.lstat()
                os.chown(draft, owner.st_uid, owner.st_gid)
            draft.chmod(stat.S_IMODE(mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
