"""Carries out a patch in a draft: creates, deletes, moves and changes its files."""

from hi.tools.draft import Draft
from hi.tools.tool import ToolError
from hi.workspace.files import FileError
from hi.workspace.hunks import apply_hunks, new_file
from hi.workspace.patch_syntax import FilePatch, parse_patch


def apply_patch(draft: Draft, text: str) -> str:
    reports = []
    # git means a copy of the file as it was, whatever else the patch does to it.
    for patch in sorted(parse_patch(text), key=lambda patch: not patch.is_copy):
        try:
            reports.append(_apply(draft, patch))
        except FileError as error:
            raise ToolError(f"no file was changed. {patch.names[0]}: {error}") from None
    if not draft.changes:
        raise ToolError("the patch changes nothing")
    return "\n".join(reports)


def _apply(draft: Draft, patch: FilePatch) -> str:
    source, target = patch.source, patch.target
    old = None if source is None else draft.read(source, discarding=target is None)
    # `diff -N` tells of a new file only by a hunk that has nothing before it.
    is_new = source == target and [(h.start, h.side("-")) for h in patch.hunks] == [(0, [])]
    if source is not None and old is None and not is_new:
        raise FileError("there is no such file")
    if target is None:
        assert source is not None and old is not None
        if patch.hunks and apply_hunks(old, patch.hunks).decode("utf-8-sig", "replace"):
            raise FileError("it holds more than the patch deletes")
        draft.remove(source)
        return f"Deleted {source}."

    is_in_place = source is not None and draft.is_same_file(source, target)
    if not is_in_place and draft.read(target) is not None:
        raise FileError(f"{target} already exists; update it, or delete it first")
    new = new_file(patch.hunks) if old is None else apply_hunks(old, patch.hunks)
    draft.put(target, new, like=source, is_executable=patch.is_executable)
    if source is None or old is None or patch.is_copy:
        return f"Created {target}."
    if is_in_place:
        return f"Changed {target}."
    draft.remove(source)
    return f"Moved {source} to {target}."
