"""The built-in tools. Their descriptions go into every request, so they are short."""

from functools import partial

import trio

from hi.config.keys import HIDDEN
from hi.config.schema import Config
from hi.tools.tool import Parameter, Tool, ToolError, declare
from hi.workspace import edits, files
from hi.workspace.workspace import Workspace

_PAGE_LINES = 240
_BASH_SECONDS = 120
_LONGEST_BASH_SECONDS = 3600
_BASH_OUTPUT_BYTES = 16_000


async def _read(workspace: Workspace, path: str, offset: int = 1, limit: int = _PAGE_LINES) -> str:
    first = max(offset, 1)
    page = await trio.to_thread.run_sync(
        files.read_page, workspace.resolve(path), first, max(limit, 1), abandon_on_cancel=True
    )
    if not page.lines:
        return "[the file is empty]" if first == 1 else f"[the file ends before line {first}]"
    after = first + len(page.lines)
    footer = [f"[lines {first}-{after - 1}; for more, use offset={after}]"] if page.has_more else []
    return "\n".join(page.lines + footer)


async def _write(workspace: Workspace, path: str, content: str) -> str:
    target = workspace.resolve_for_writing(path)
    old = files.read_bytes(target)
    if HIDDEN in content and workspace.keys.hide(shown := edits.as_shown(old or b"")) != shown:
        raise ToolError(f"that would put {HIDDEN} in place of a real key; edit around the key")
    files.write_bytes(target, edits.rewrite(old or b"", content))
    return f"{'Created' if old is None else 'Wrote'} {path}."


async def _edit(
    workspace: Workspace, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> str:
    target = workspace.resolve_for_writing(path)
    old = files.read_bytes(target)
    if old is None:
        raise ToolError(f"{path} does not exist; to create it, use write")
    new, count = edits.replace(old, old_text, new_text, everywhere=replace_all)
    if new == old:
        raise ToolError("new_text is the same as old_text, so nothing changed")
    files.write_bytes(target, new)
    return f"Made {count} {'change' if count == 1 else 'changes'} in {path}."


async def _bash(workspace: Workspace, command: str, timeout: int = _BASH_SECONDS) -> str:
    seconds = min(max(timeout, 1), _LONGEST_BASH_SECONDS)
    finished = await workspace.shell.run(command, timeout=seconds, keep=_BASH_OUTPUT_BYTES)
    output = finished.output.rstrip() or "[no output]"
    if finished.status is None:
        raise ToolError(f"timed out after {seconds} s\n{output}")
    if finished.status != 0:
        raise ToolError(f"exit status {finished.status}\n{output}")
    return output


_PATH = Parameter("path", str, "Relative to the project's root")


def builtin_tools(workspace: Workspace, config: Config) -> list[Tool]:
    return [
        declare(
            "read",
            f"Read a text file, {_PAGE_LINES} lines at a time.",
            (
                _PATH,
                Parameter("offset", int, "First line, counted from 1", required=False),
                Parameter("limit", int, "Number of lines", required=False),
            ),
            partial(_read, workspace),
            is_read_only=True,
        ),
        declare(
            "write",
            "Create a file or replace all of it. Makes missing folders.",
            (_PATH, Parameter("content", str, "The whole file")),
            partial(_write, workspace),
        ),
        declare(
            "edit",
            "Replace exact text in a file. It must occur once, unless replace_all is set.",
            (
                _PATH,
                Parameter("old_text", str, "The text as it is now, with its indentation"),
                Parameter("new_text", str, "The text to put there"),
                Parameter("replace_all", bool, "Replace every occurrence", required=False),
            ),
            partial(_edit, workspace),
        ),
        declare(
            "bash",
            "Run a command in a new shell in the project's root, with no stdin or terminal. "
            "Long output is cut in the middle. Start servers with &.",
            (
                Parameter("command", str, "The command line"),
                Parameter("timeout", int, f"Seconds; {_BASH_SECONDS} if not given", required=False),
            ),
            partial(_bash, workspace),
        ),
    ]
