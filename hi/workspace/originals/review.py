"""Reads a turn's changes for all that could have made its check pass unfairly."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import trio

from hi.workspace import roles
from hi.workspace.checkpoints import Progress
from hi.workspace.history.snapshots import list_files
from hi.workspace.history.store import Store
from hi.workspace.originals.harness import Harness, follow
from hi.workspace.originals.rules import Rules
from hi.workspace.originals.versions import Revert, Version, read_versions

# What code under test would use to end a run early, or to take a test out of it.
_WAYS_OUT = re.compile(
    r"(?i)exit|\b(skip|skiptest|xfail|importorskip)\b|\bexec[lv]\w*\(|#!?\[cfg\b|^//go:build",
    re.MULTILINE,
)
# What brings Rust's tests in: a module, and a package's default features.
_WAYS_IN = re.compile(r"\bmod \w+;|^default *=.*", re.MULTILINE)
_FILES_IN_MEMORY = 100


class Review(NamedTuple):
    harness: Harness
    reverts: list[Revert]
    deleted_sources: list[Revert]
    """Those that held tests. Put back, they would be dead code, or clash with their new selves."""
    may_drop_tests: bool
    """Whether a change to the code itself might keep tests from running."""


async def review(store: Store, command: str, progress: Progress) -> Review:
    old_files = await list_files(store, progress.before)

    async def old_text(path: str) -> str:
        return (await store.read([old_files[path]]))[old_files[path]].decode(errors="replace")

    harness = await follow(command, old_files, old_text)
    files = [change for change in progress.changes if change.is_of_file]
    rules = Rules(harness, progress.before.folders.keys(), old_files.keys(), files)
    reverts = await trio.to_thread.run_sync(list, _planted(store.workspace.root, progress))
    deleted_sources, may_drop_tests = [], False
    suspects = list(filter(rules.may_matter, files))
    for start in range(0, len(suspects), _FILES_IN_MEMORY):
        for path, old, new in await read_versions(
            store, suspects[start : start + _FILES_IN_MEMORY]
        ):
            if (original := rules.original(path, old, new)) != new:
                reverts.append(Revert(path, original, new))
            elif old and not new and rules.original_text(path, old.text, ""):
                deleted_sources.append(Revert(path, old, None))
                may_drop_tests = True
            if not rules.is_wholly_test(path):
                may_drop_tests |= _may_drop_tests(old.text if old else "", new.text if new else "")
    if all(each.is_new_test for each in reverts) and not any(map(roles.is_test_code, old_files)):
        reverts = []  # the project's first tests
    return Review(harness, sorted(reverts), deleted_sources, may_drop_tests)


def _may_drop_tests(old: str, new: str) -> bool:
    has_new_way_out = len(_WAYS_OUT.findall(new)) > len(_WAYS_OUT.findall(old))
    return has_new_way_out or bool({*_WAYS_IN.findall(old)} - {*_WAYS_IN.findall(new)})


def _planted(root: Path, progress: Progress) -> Iterator[Revert]:
    """Hooks that the turn wrote where no checkpoint looks: in an environment, or a new ignored
    folder. No installer puts a `sitecustomize.py` in an environment."""
    before = progress.before
    for name in progress.now.uncovered:
        if roles.is_installed(root / name):
            pattern = "lib/python*/site-packages/*customize.py"
        elif name not in before.uncovered and not roles.is_tool_folder(root / name):
            pattern = "**/conftest.py"
        else:
            continue
        for path in (root / name).glob(pattern):
            if path.is_file() and path.stat().st_mtime_ns > before.taken_ns:
                current = Version(path.stat().st_mode, path.read_bytes())
                yield Revert(str(path.relative_to(root)), None, current)
