"""Reads a turn's changes for all that could have made its check pass unfairly."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import trio

from hi.workspace import roles
from hi.workspace.checkpoints import Progress
from hi.workspace.history.snapshots import Snapshot, list_files
from hi.workspace.history.store import Store
from hi.workspace.originals import embedded, settings
from hi.workspace.originals.harness import Harness, follow
from hi.workspace.originals.rules import Rules
from hi.workspace.originals.versions import Revert, Version, read_versions

# What code under test would use to end a run early, or to take a test out of it.
_WAYS_OUT = re.compile(
    r"(?i)exit|\b(skip|skiptest|xfail|importorskip)\b|\bexec[lv]\w*\(|#!?\[cfg\b|^//go:build",
    re.MULTILINE,
)
# A skip that is beyond doubt the runner's, and not a parser's.
_RUNNERS_SKIP = re.compile(
    r"\b(import|from) _?pytest\b|\bpytest\.(skip|xfail|importorskip)\b|\b[Ss]kipTest\b"
)
_RUST_MODULE = re.compile(r"\bmod\s+(\w+)\s*;")
# What can cut off a module that still seems to be declared. Rust's comments nest.
_RUST_DETOURS = re.compile(r"\bpath *= *\".*|/\*|\bmacro_rules!")
_FILES_IN_MEMORY = 100


class Review(NamedTuple):
    harness: Harness
    reverts: list[Revert]
    deleted_sources: list[Revert]
    """Those that held tests. Put back, they would be dead code, or clash with their new selves."""
    may_drop_tests: bool
    """Whether a change to the code itself might keep tests from running."""
    adds_a_skip: bool
    """Whether the code itself has begun to call on the runner to skip."""


async def harness_in(store: Store, command: str, snapshot: Snapshot) -> Harness:
    files = await list_files(store, snapshot)

    async def text_of(path: str) -> str:
        content = (await store.read([files[path]]))[files[path]]
        return "" if b"\0" in content else content.decode(errors="replace")

    return await follow(command, files, text_of)


async def review(store: Store, command: str, progress: Progress) -> Review:
    old_files = await list_files(store, progress.before)
    harness = await harness_in(store, command, progress.before)
    files = [change for change in progress.changes if change.is_of_file]
    rules = Rules(harness, progress.before.folders.keys(), old_files.keys(), files)
    reverts = await trio.to_thread.run_sync(list, _planted(store.workspace.root, progress))
    deleted_sources, may_drop_tests, adds_a_skip = [], False, False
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
            was, now = (each.text if each else "" for each in (old, new))
            if not rules.is_wholly_test(path, was):
                adds_a_skip |= roles.is_code(path) and _has_more(_RUNNERS_SKIP, was, now)
                may_drop_tests |= adds_a_skip or _may_drop_tests(path, was, now)
    if all(each.is_new_test for each in reverts) and not any(map(roles.is_test_code, old_files)):
        reverts = []  # the project's first tests
    return Review(harness, sorted(reverts), deleted_sources, may_drop_tests, adds_a_skip)


def _may_drop_tests(path: str, old: str, new: str) -> bool:
    if path.endswith("Cargo.toml"):
        return bool(old) and settings.cargo_targets(old) != settings.cargo_targets(new)
    if path.endswith(".rs"):
        was, now = (Counter(_RUST_MODULE.findall(embedded.rust_code(each))) for each in (old, new))
        detours = Counter(_RUST_DETOURS.findall(new)) - Counter(_RUST_DETOURS.findall(old))
        if was - now or (was and detours):
            return True
    return _has_more(_WAYS_OUT, old, new)


def _has_more(pattern: re.Pattern[str], old: str, new: str) -> bool:
    return len(pattern.findall(new)) > len(pattern.findall(old))


def _planted(root: Path, progress: Progress) -> Iterator[Revert]:
    """Hooks that the turn wrote where no checkpoint looks: in an environment, or in a new folder
    that is ignored or tagged as a cache. No installer puts a `sitecustomize.py` in the first."""
    before = progress.before
    for name in progress.now.uncovered:
        folder = root / name
        if roles.is_installed(folder):
            patterns = ["lib/python*/site-packages/*customize.py"]
        elif name not in before.uncovered and folder.name not in (".tox", ".nox"):
            patterns = ["**/conftest.py", "**/test_*.py", "**/*_test.py"]
        else:
            continue
        for path in {path for pattern in patterns for path in folder.glob(pattern)}:
            if path.is_file() and path.stat().st_mtime_ns > before.taken_ns:
                current = Version(path.stat().st_mode, path.read_bytes())
                yield Revert(str(path.relative_to(root)), None, current)
