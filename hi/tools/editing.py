"""The tools that change files: `write`, `edit`, `multi_edit` and `apply_patch`.

Each works out its changes in a draft, which touches nothing. The draft can then be shown to the
user, or be written whole.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import trio

from hi.config.keys import HIDDEN
from hi.llm.messages import Json
from hi.tools.draft import Draft
from hi.tools.tool import Parameter, Reach, Tool, ToolError, checked, declare, object_schema
from hi.workspace import edits
from hi.workspace.files import FileError
from hi.workspace.workspace import Workspace

_PATH = Parameter("path", str)
_EDIT = (
    Parameter("old_text", str, "As it is now, with its indentation"),
    Parameter("new_text", str),
    Parameter("replace_all", bool, required=False),
)


class Edited(NamedTuple):
    """A call has written a file. None stands for one that is not there."""

    name: str
    old: bytes | None
    new: bytes | None


def editing_tools(workspace: Workspace, emit: Callable[[Edited], None]) -> list[Tool]:
    tool = partial(_drafting_tool, workspace, emit)
    return [
        tool(
            "write",
            "Create a file or replace all of it. Makes missing folders.",
            (_PATH, Parameter("content", str)),
            _write,
        ),
        tool(
            "edit",
            "Replace exact text in a file. It must occur once, unless replace_all is set.",
            (_PATH, *_EDIT),
            _edit,
        ),
        tool(
            "multi_edit",
            "Make several edits in one file, in order: all or none.",
            (_PATH, Parameter("edits", list, items=object_schema(_EDIT))),
            _multi_edit,
        ),
        tool(
            "apply_patch",
            "Change several files: all or none. Takes a unified diff, or:\n*** Begin Patch\n"
            "*** Update File: a.py\n@@ def f():\n context\n-old\n+new\n*** Add File: b.py\n+text\n"
            "*** Delete File: c.py\n*** End Patch",
            (Parameter("patch", str),),
            _apply_patch,
            _patched_names,
        ),
    ]


def _drafting_tool(
    workspace: Workspace,
    emit: Callable[[Edited], None],
    name: str,
    description: str,
    parameters: Sequence[Parameter],
    fill: Callable[..., str],
    names: Callable[[Json], list[str]] = lambda arguments: [arguments["path"]],
) -> Tool:
    """`fill` takes a draft and the call's arguments, and returns what to tell the model."""

    async def prepare(arguments: Json) -> tuple[Draft, str]:
        draft = Draft(workspace)
        work = partial(fill, draft, **arguments)
        return draft, await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def run(**arguments: Any) -> str:
        draft, report = await prepare(arguments)
        await draft.ensure_nothing_is_lost()
        draft.write()
        for change in draft.changes:
            emit(Edited(workspace.name_of(change.path), change.old, change.new))
        return report

    async def preview(arguments: Json) -> str:
        draft, _ = await prepare(arguments)
        return draft.preview()

    def reach(arguments: Json) -> Reach:
        return Reach(writes=tuple(dict.fromkeys(names(arguments))))

    return declare(name, description, parameters, run, reach=reach, preview=preview)


def _write(draft: Draft, path: str, content: str) -> str:
    old = draft.read(path, discarding=True)
    draft.put(path, edits.rewrite(old or b"", content))
    return f"{'Created' if old is None else 'Wrote'} {path}."


def _edit(draft: Draft, path: str, **edit: Any) -> str:
    return _report(_replace(draft, path, **edit), path)


def _multi_edit(draft: Draft, path: str, edits: list[object]) -> str:
    if not edits:
        raise ToolError("`edits` is empty")
    count = 0
    for number, edit in enumerate(edits, start=1):
        try:
            arguments = checked("an edit", _EDIT, edit if isinstance(edit, dict) else {})
            count += _replace(draft, path, **arguments)
        except (FileError, ToolError) as error:
            raise ToolError(f"no edit was made, since edit {number} failed: {error}") from None
    return _report(count, path)


def _replace(
    draft: Draft, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> int:
    old = draft.read(path)
    if old is None:
        raise ToolError(f"{path} does not exist; to create it, use write")
    if HIDDEN in old_text and HIDDEN.encode() not in old:
        raise ToolError(f"{HIDDEN} is shown in place of a real key; edit around the key")
    new, count = edits.replace(old, old_text, new_text, everywhere=replace_all)
    if new == old:
        raise ToolError("new_text is the same as old_text, so nothing changed")
    draft.put(path, new)
    return count


def _report(count: int, path: str) -> str:
    return f"Made {count} {'change' if count == 1 else 'changes'} in {path}."


def _patched_names(arguments: Json) -> list[str]:
    from hi.workspace.patch_syntax import parse_patch

    return [name for each in parse_patch(arguments["patch"]) for name in each.names]


def _apply_patch(draft: Draft, patch: str) -> str:
    from hi.tools.patching import apply_patch

    return apply_patch(draft, patch)
