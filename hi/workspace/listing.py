"""Which files are the project's own, as git sees it, whether or not the folder is a repository."""

import os
import stat
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from hi.workspace.readonly_git import ReadOnlyGit
from hi.workspace.workspace import Workspace

# Left out even where no .gitignore says so.
_INSTALLED = (".venv/", "__pycache__/", "node_modules/", "site-packages/")
_NOT_SOURCE = (*_INSTALLED, ".*/", "target/")


async def project_files(workspace: Workspace) -> list[str]:
    """Paths relative to the root, without the ignored ones."""
    return await _unignored(workspace, workspace.root, _NOT_SOURCE)


async def files_under(workspace: Workspace, folder: Path) -> dict[str, os.stat_result]:
    """The files that a search covers, by their paths from `folder`. No link is followed."""
    names = await _unignored(workspace, folder, _INSTALLED)
    found = {}
    for name, status in (await trio.to_thread.run_sync(_existing, folder, names)).items():
        if not stat.S_ISDIR(status.st_mode):
            found[name] = status
        elif name != "." and os.path.lexists(folder / name / ".git"):
            inner = await files_under(workspace, folder / name)
            found |= {f"{name}/{each}": status for each, status in inner.items()}
    return found


async def is_ignored(workspace: Workspace, path: Path) -> bool:
    git = ReadOnlyGit(workspace.shell, workspace.root)
    question = "check-ignore", "-q", "--", f"./{path.relative_to(workspace.root)}"
    status = (await git.run(*question)).status
    if status not in (0, 1):
        async with _empty_repository(git) as elsewhere:
            status = (await git.run(*elsewhere, *question)).status
    return status == 0


def _existing(folder: Path, names: Sequence[str]) -> dict[str, os.stat_result]:
    """git's index also lists files that are deleted, or whose folder has become a link."""
    parents = {name.rpartition("/")[0] for name in names}
    real = {each for each in parents if os.path.realpath(folder / each) == str(folder / each)}
    existing = {}
    for name in names:
        if name.rpartition("/")[0] in real:
            with suppress(OSError):
                existing[name.rstrip("/")] = os.lstat(f"{folder}/{name}")
    return existing


async def _unignored(workspace: Workspace, folder: Path, excluded: Sequence[str]) -> list[str]:
    git = ReadOnlyGit(workspace.shell, folder)
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing += (f"--exclude={pattern}" for pattern in excluded)
    names = set((await git.run(*listing)).names) - {"./"}
    if not names:
        async with _empty_repository(git) as elsewhere:
            names = set((await git.run(*elsewhere, *listing)).names)
    return sorted(names)


@asynccontextmanager
async def _empty_repository(git: ReadOnlyGit) -> AsyncIterator[tuple[str, ...]]:
    """Git's options for applying a folder's own .gitignore files where there is no repository, or
    one that ignores the whole folder."""
    with tempfile.TemporaryDirectory(prefix="hi-") as scratch:
        elsewhere = f"--git-dir={scratch}", "--work-tree=."
        await git.run(*elsewhere, "init", "-q", "--template=")
        yield elsewhere
