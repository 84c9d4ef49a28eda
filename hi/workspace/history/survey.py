"""Finds what may have changed since the last snapshot, and decides what a snapshot covers.

git finds the changed files and the topmost new names. hi goes down from those itself, because git
would stop at a nested repository, pass over an empty folder, and read a file of any size.
"""

import os
import stat
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import trio

from hi.config.paths import data_dir
from hi.workspace import roles
from hi.workspace.history.git import CheckpointError, Git, git_in, repository_top
from hi.workspace.history.store import Store

MAX_FILE_BYTES = 32 << 20
# What one snapshot may add. Either takes a minute or two.
MAX_NEW_FILES = 250_000
MAX_NEW_BYTES = 2 << 30


@dataclass
class Survey:
    """Paths are relative to the root."""

    folders: dict[str, int] = field(default_factory=dict)
    """Every covered folder, with its mode."""
    stale: set[str] = field(default_factory=set)
    """Files whose entries in the index are out of date."""
    files: dict[str, os.stat_result] = field(default_factory=dict)
    """Files and links to read into the index."""
    uncovered: list[str] = field(default_factory=list)
    """The topmost of the files and folders that are left out."""
    too_large: list[str] = field(default_factory=list)


async def survey(store: Store, folders: Iterable[str], unsettled: Iterable[str]) -> Survey:
    """`folders` are those of the last snapshot. Raises CheckpointError for an enormous tree."""
    walk = _Walk(store)
    found = walk.found
    found.stale = {*unsettled, *await store.git.names("diff-files", "--name-only", "-z")}
    others = await store.git.names("ls-files", "--others", "--directory", "-z")
    await trio.to_thread.run_sync(walk.revisit, folders)
    # A file that is covered stays so, or a turn could hide its changes by ignoring them.
    level = await trio.to_thread.run_sync(walk.visit, found.stale)
    level |= {name.removesuffix("/") for name in others}
    rules = await _IgnoreRules.of(store) if level else None
    while rules and level:
        ignored = await rules.ignored_among(level)
        found.uncovered += ignored
        level = await trio.to_thread.run_sync(walk.visit, level - ignored)
    return found


class _Walk:
    def __init__(self, store: Store) -> None:
        self.found = Survey()
        self._root = store.workspace.root
        self._own_data = str(data_dir(store.workspace.env).resolve())
        self._bytes = 0

    def revisit(self, folders: Iterable[str]) -> None:
        for name in sorted(folders):
            if (status := self._status(name)) and stat.S_ISDIR(status.st_mode):
                self.found.folders[name] = status.st_mode

    def visit(self, names: Iterable[str]) -> set[str]:
        """Sort these into the survey, and return what the folders among them hold."""
        inside: set[str] = set()
        for name in names:
            trio.from_thread.check_cancelled()
            if status := self._status(name):
                if stat.S_ISDIR(status.st_mode):
                    inside.update(self._add_folder(name, status))
                else:
                    self._add_file(name, status)
            if len(self.found.files) + len(inside) > MAX_NEW_FILES:
                raise CheckpointError(f"this folder has over {MAX_NEW_FILES:,} files not ignored")
            if self._bytes > MAX_NEW_BYTES:
                raise CheckpointError(f"this folder has over {MAX_NEW_BYTES >> 30} GiB not ignored")
        return inside

    def _status(self, name: str) -> os.stat_result | None:
        """None if the name is gone, or now lies behind a link."""
        parent = name.rpartition("/")[0]
        if not parent or parent in self.found.folders:
            try:
                return os.lstat(f"{self._root}/{name}")
            except PermissionError:
                self.found.uncovered.append(name)
            except (FileNotFoundError, NotADirectoryError):
                pass
        return None

    def _add_folder(self, name: str, status: os.stat_result) -> list[str]:
        folder = self._root / name
        if str(folder) == self._own_data:
            return []
        if not roles.is_tool_folder(folder):
            with suppress(OSError):
                inside = [f"{name}/{each.name}" for each in folder.iterdir() if each.name != ".git"]
                self.found.folders[name] = status.st_mode
                return inside
        self.found.uncovered.append(name)
        return []

    def _add_file(self, name: str, status: os.stat_result) -> None:
        is_readable = stat.S_ISREG(status.st_mode) and os.access(f"{self._root}/{name}", os.R_OK)
        if status.st_size > MAX_FILE_BYTES:
            self.found.too_large.append(name)
            self.found.uncovered.append(name)
        elif is_readable or stat.S_ISLNK(status.st_mode):
            self.found.files[name] = status
            self._bytes += status.st_size
        else:
            self.found.uncovered.append(name)


class _IgnoreRules(NamedTuple):
    git: Git
    tracked: list[str]
    """Sorted. No rule applies to these, or to the folders on the way to them."""

    @classmethod
    async def of(cls, store: Store) -> "_IgnoreRules":
        """The project's repository knows its exclude file and the rules of the folders above."""
        git = git_in(store.workspace)
        if await repository_top(git):
            return cls(git, sorted(await git.names("ls-files", "-z")))
        return cls(store.git, [])

    async def ignored_among(self, names: set[str]) -> set[str]:
        # With the index, git would compare each name with all of it. The dot keeps it from
        # reading a leading colon as magic.
        command = ("check-ignore", "--no-index", "--stdin", "-z")
        given = (f"./{name}" for name in sorted(names))
        ignored = (name[2:] for name in await self.git.names(*command, given=given, ok=(0, 1)))
        root = self.git.folder
        return {name for name in ignored if not (self._tracks(name) or _decides_checks(root, name))}

    def _tracks(self, name: str) -> bool:
        def first_from(start: str) -> str:
            at = bisect_left(self.tracked, start)
            return self.tracked[at] if at < len(self.tracked) else ""

        return first_from(name) == name or first_from(f"{name}/").startswith(f"{name}/")


def _decides_checks(root: Path, name: str) -> bool:
    """Such a file is covered even if it is ignored, so that no check can be bent out of sight."""
    is_candidate = roles.is_test_code(name) or roles.is_runner_file(name)
    return is_candidate and not roles.is_secret(name) and (root / name).is_file()
