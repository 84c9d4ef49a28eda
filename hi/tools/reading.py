"""The tools that look at files: `read`, `list`, `glob` and `grep`."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio

from hi.llm.messages import Json
from hi.tools import results
from hi.tools.guards.permissions import Permissions
from hi.tools.tool import Parameter, Reach, Tool, ToolError, declare
from hi.workspace import files
from hi.workspace.globs import Glob
from hi.workspace.listing import files_under
from hi.workspace.workspace import Workspace

_PAGE_LINES = 240
_MOST_NAMES = 500
_MOST_MATCHES = 200
_MOST_CONTEXT = 20

_FOLDER = Parameter("path", str, "A folder; default: the root", required=False)


class Reading:
    def __init__(self, workspace: Workspace, permissions: Permissions, result_chars: int) -> None:
        self._workspace = workspace
        self._permissions = permissions
        self._room = results.room_within(result_chars)

    def tools(self) -> list[Tool]:
        read = (
            Parameter("path", str, "Relative to the project's root"),
            Parameter("offset", int, "First line, counted from 1", required=False),
            Parameter("limit", int, "Number of lines", required=False),
            Parameter("column", int, "First column, for long lines", required=False),
        )
        glob = (Parameter("pattern", str, "Such as *.py or src/**/*.{c,h}"), _FOLDER)
        grep = (
            Parameter("pattern", str, "A regular expression; start with (?i) to ignore case"),
            Parameter("path", str, "A file or folder; default: the root", required=False),
            Parameter("glob", str, "Only files that match this", required=False),
            Parameter("context", int, "Lines to show around each match", required=False),
        )
        return [
            declare(name, description, parameters, function, is_read_only=True, reach=reads_path)
            for name, description, parameters, function in (
                ("read", f"Read a text file, {_PAGE_LINES} lines at a time.", read, self._read),
                ("list", "List a folder.", (_FOLDER,), self._list),
                ("glob", "Find files by name. Skips what git ignores.", glob, self._glob),
                ("grep", "Search the text of files. Skips what git ignores.", grep, self._grep),
            )
        ]

    async def _read(
        self, path: str, offset: int = 1, limit: int = _PAGE_LINES, column: int = 1
    ) -> str:
        target, first = self._workspace.resolve(path), max(offset, 1)

        def read() -> tuple[bytes | None, files.Page]:
            # The whole comes first, so that a save between the two counts as one not seen.
            whole = None
            with suppress(OSError, files.FileError):
                if target.stat().st_size <= files.MAX_FILE_BYTES:
                    whole = files.read_bytes(target)
            count, start = max(limit, 1), max(column, 1)
            return whole, files.read_page(target, first, count, size=self._room, column=start)

        whole, page = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        self._workspace.seen.note_shown(target, whole)
        if not page.lines:
            return "[the file is empty]" if first == 1 else f"[the file ends before line {first}]"
        after = first + len(page.lines)
        footer = f"\n[lines {first}-{after - 1}; for more, use offset={after}]"
        return "\n".join(page.lines) + (footer if page.has_more else "")

    async def _list(self, path: str = ".") -> str:
        folder = self._folder(path)

        def entries() -> dict[str, str]:
            try:
                with os.scandir(folder) as found:
                    return {entry.name: _suffix(entry) for entry in found}
            except OSError as error:
                raise ToolError(f"cannot list {path}: {error.strerror}") from None

        suffixes = await trio.to_thread.run_sync(entries, abandon_on_cancel=True)
        names, notes = await self._visible("list", path, sorted(suffixes))
        return _listed([name + suffixes[name] for name in names], notes, "[the folder is empty]")

    async def _glob(self, pattern: str, path: str = ".") -> str:
        folder = self._folder(path)
        found = await _matching(pattern, folder, sorted(await files_under(self._workspace, folder)))
        names, notes = await self._visible("glob", path, found)
        return _listed([self._prefix(folder) + name for name in names], notes, "[no such files]")

    async def _grep(self, pattern: str, path: str = ".", glob: str = "", context: int = 0) -> str:
        from hi.workspace.search import search

        target = self._workspace.resolve(path)
        if os.path.isdir(target):  # noqa: PTH112 (pathlib's may raise)
            names, notes = await self._files_to_search(path, glob)
        else:
            files.ensure_text(target)
            names, notes = [self._prefix(target.parent) + target.name], []
        context = min(max(context, 0), _MOST_CONTEXT)
        shell = self._workspace.shell
        rows = await search(shell, pattern, names, context=context, limit=_MOST_MATCHES)
        return "\n".join([*(rows or ["[no matches]"]), *notes])

    async def _files_to_search(self, path: str, glob: str) -> tuple[list[str], list[str]]:
        folder = self._folder(path)
        found = await files_under(self._workspace, folder)
        names = sorted(name for name, status in found.items() if stat.S_ISREG(status.st_mode))
        names = await _matching(glob, folder, names) if glob else names
        names, notes = await self._visible("grep", path, names)
        prefix = self._prefix(folder)
        if large := [prefix + n for n in names if found[n].st_size > files.MAX_FILE_BYTES]:
            examples = ", ".join(large[:3])
            notes.append(
                f"[{len(large)} left out as too large, such as {examples}; name one as path]"
            )
        return [prefix + n for n in names if found[n].st_size <= files.MAX_FILE_BYTES], notes

    async def _visible(
        self, tool: str, path: str, names: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Those of the `names` under `path` that the rules let through, and a note of the rest."""
        prefix = f"{path or '.'}/"
        readable = await trio.to_thread.run_sync(
            self._permissions.readable, tool, path, [prefix + name for name in names]
        )
        hidden = len(names) - len(readable)
        notes = [f"[{hidden} left out by the user's permission rules]"] if hidden else []
        return [name.removeprefix(prefix) for name in readable], notes

    def _folder(self, path: str) -> Path:
        folder = self._workspace.resolve(path)
        if not os.path.isdir(folder):  # noqa: PTH112
            raise ToolError(f"{path} is not a folder")
        return folder

    def _prefix(self, folder: Path) -> str:
        """What goes before a name in `folder`, to make a path that other tools take."""
        return f"{str(folder).rstrip('/')}/".removeprefix(f"{self._workspace.root}/")


def reads_path(arguments: Json) -> Reach:
    return Reach(reads=(arguments.get("path", "."),))


def _suffix(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return f" -> {Path(entry.path).readlink()}"
    return "/" if entry.is_dir() else ""


async def _matching(pattern: str, folder: Path, names: Sequence[str]) -> list[str]:
    glob = Glob(pattern.removeprefix(f"{folder}/"))
    return await trio.to_thread.run_sync(
        lambda: list(filter(glob.matches, names)), abandon_on_cancel=True
    )


def _listed(names: Sequence[str], notes: Sequence[str], if_none: str) -> str:
    more = [f"[{len(names) - _MOST_NAMES:,} more left out]"] if len(names) > _MOST_NAMES else []
    return "\n".join([*(names[:_MOST_NAMES] or [if_none]), *more, *notes])
