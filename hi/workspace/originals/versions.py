"""A file as the turn left it and as it was, and how to write or show either."""

import difflib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hi.workspace import roles
from hi.workspace.history.git import as_checkpoint_error
from hi.workspace.history.snapshots import Change, Entry
from hi.workspace.history.store import Store
from hi.workspace.output import clip

_DIFF_BYTES = 100_000
_LARGEST_COMPARED = 1 << 20


class Version(NamedTuple):
    mode: int
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="surrogateescape")


class Revert(NamedTuple):
    """None stands for no such file."""

    path: str
    original: Version | None
    current: Version | None

    @property
    def is_new_test(self) -> bool:
        is_test = roles.is_test_code(self.path) and not roles.is_runner_file(self.path)
        return self.original is None and is_test


async def read_versions(
    store: Store, changes: list[Change]
) -> list[tuple[str, Version | None, Version | None]]:
    entries = (entry for change in changes for entry in (change.old, change.new))
    contents = await store.read([entry.blob for entry in entries if entry and entry.blob])

    def version(entry: Entry | None) -> Version | None:
        return Version(entry.mode, contents[entry.blob]) if entry and entry.blob else None

    return [(path, version(old), version(new)) for path, old, new in changes]


@as_checkpoint_error()
def write_versions(root: Path, versions: Iterable[tuple[str, Version | None]]) -> None:
    """Only for a scratch copy. Raises CheckpointError."""
    for name, version in versions:
        path = root / name
        # The turn may have made a folder a link, which could lead out of the copy.
        for folder in reversed(path.relative_to(root).parents):
            if (root / folder).is_symlink() or (root / folder).is_file():
                (root / folder).unlink()
        path.unlink(missing_ok=True)
        if version:
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(version.mode):
                path.symlink_to(os.fsdecode(version.content))
            else:
                path.write_bytes(version.content)
                path.chmod(stat.S_IMODE(version.mode))


def diff_of(reverts: Iterable[Revert]) -> str:
    """What the turn did to these files, as a unified diff."""
    lines: list[str] = []
    for path, original, current in reverts:
        old, new = (each.content if each else b"" for each in (original, current))
        if b"\0" in old + new or len(old + new) > _LARGEST_COMPARED or roles.is_secret(path):
            lines.append(f"Files a/{path} and b/{path} differ")
            continue
        names = f"a/{path}" if original else "/dev/null", f"b/{path}" if current else "/dev/null"
        old_lines, new_lines = (each.decode(errors="replace").splitlines() for each in (old, new))
        lines += difflib.unified_diff(old_lines, new_lines, *names, lineterm="")
    return clip("".join(f"{line}\n" for line in lines), _DIFF_BYTES)
