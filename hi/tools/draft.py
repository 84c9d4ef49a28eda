"""Changes to files that are not yet made. Every file tool's writes pass its checks."""

import stat
from collections.abc import Iterator
from pathlib import Path

from hi.config.keys import HIDDEN
from hi.workspace import edits, files
from hi.workspace.diffs import AND_MORE, diff_lines
from hi.workspace.files import Change, FileError
from hi.workspace.listing import is_ignored
from hi.workspace.workspace import Workspace

_PREVIEW_LINES = 40
_PREVIEW_COLUMNS = 200


class Draft:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._files: dict[Path, Change] = {}
        self._discarded_unseen: list[Path] = []

    @property
    def changes(self) -> list[Change]:
        return [each for each in self._files.values() if each.new != each.old or each.mode]

    def read(self, name: str, *, discarding: bool = False) -> bytes | None:
        """The file as the draft has it. Raises FileError if the model has seen an older one."""
        path = self._workspace.resolve(name)
        if path not in self._files:
            data = files.read_bytes(path)
            self._workspace.seen.ensure_current(path, data, discarding=discarding)
            self._files[path] = Change(path, data, data)
            if discarding and data and path not in self._workspace.seen:
                self._discarded_unseen.append(path)
        return self._files[path].new

    def put(
        self, name: str, data: bytes, *, like: str | None = None, is_executable: bool | None = None
    ) -> None:
        """After `read`. A file that is moved gets the mode of the one that it is `like`."""
        path = self._workspace.resolve(name)
        source = self._workspace.resolve(like or name)
        mode = self._files[source].mode
        if source != path or is_executable is not None:
            mode = mode or (stat.S_IMODE(source.stat().st_mode) if source.exists() else None)
        if is_executable:
            mode = (mode or 0o644) | ((mode or 0o644) & 0o444) >> 2
        elif is_executable is False and mode:
            mode &= ~0o111
        self._files[path] = self._files[path]._replace(new=data, mode=mode)

    def remove(self, name: str) -> None:
        if (self._workspace.root / name).is_symlink():
            raise FileError("it is a link; move or delete it with a command")
        path = self._workspace.resolve(name)
        self._files[path] = self._files[path]._replace(new=None, mode=None)

    def is_same_file(self, one: str, other: str) -> bool:
        return self._workspace.resolve(one) == self._workspace.resolve(other)

    async def ensure_nothing_is_lost(self) -> None:
        """An ignored file such as `.env` is in no checkpoint, so it is not replaced blindly."""
        workspace = self._workspace
        for path in self._discarded_unseen:
            is_own = path.is_relative_to(workspace.root) and workspace.shell.which("git")
            if is_own and await is_ignored(workspace, path):
                raise FileError(f"{path.name} exists, and undo could not restore it; read it first")

    def write(self) -> None:
        changes = self.changes
        self._ensure_keys_stay(changes)
        for change in changes:
            if files.read_bytes(change.path) != change.old:
                raise FileError(f"{change.path.name} changed just now; read it again first")
        files.change_all(changes)
        for change in changes:
            self._workspace.seen.note_written(change.path, change.new)

    def preview(self) -> str:
        """The start of the diff of each file."""
        lines: list[str] = []
        for change in self.changes:
            verb = "delete" if change.new is None else "create" if change.old is None else "change"
            name = self._workspace.name_of(change.path)
            lines += f"{verb} {name}", *_short_diff(change.old or b"", change.new or b"")
        return "\n".join(lines)

    def _ensure_keys_stay(self, changes: list[Change]) -> None:
        """Over all files at once, since a key can be lost by moving a file's text to another."""
        if not any(HIDDEN.encode() in (change.new or b"") for change in changes):
            return
        old = "\n".join(edits.as_shown(change.old or b"") for change in changes)
        new = "\n".join(edits.as_shown(change.new or b"") for change in changes)
        hide = self._workspace.keys.hide
        old_keys, new_keys = (hide(t).count(HIDDEN) - t.count(HIDDEN) for t in (old, new))
        if new_keys < old_keys:
            raise FileError(f"that would put {HIDDEN} in place of a real key; edit around the key")


def _short_diff(old: bytes, new: bytes) -> Iterator[str]:
    lines = list(diff_lines(old, new))
    for line in lines[:_PREVIEW_LINES]:
        yield line if len(line) <= _PREVIEW_COLUMNS else f"{line[:_PREVIEW_COLUMNS]} [...]"
    if lines[_PREVIEW_LINES:]:
        yield AND_MORE
