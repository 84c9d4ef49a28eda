"""A change to a file, as a diff for people to read. It is cut short where it would be slow."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from hi.workspace.edits import as_shown

AND_MORE = "[and more]"

# difflib takes quadratic time, so it is given only the start of what differs.
_COMPARED_LINES = 600
_CONTEXT_LINES = 2


def diff_lines(old: bytes, new: bytes) -> Iterator[str]:
    """The hunks of a unified diff. Each head gives only the lines that the hunk starts at."""
    from difflib import SequenceMatcher

    before, after = (
        as_shown(data).removesuffix("\n").split("\n") * bool(data) for data in (old, new)
    )
    start = max(_alike(before, after) - _CONTEXT_LINES, 0)
    before, after = before[start:], after[start:]
    if spare := max(_alike(reversed(before), reversed(after)) - 2 * _CONTEXT_LINES, 0):
        before, after = before[:-spare], after[:-spare]

    matcher = SequenceMatcher(None, before[:_COMPARED_LINES], after[:_COMPARED_LINES])
    for hunk in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        yield f"@@ -{start + hunk[0][1] + 1} +{start + hunk[0][3] + 1} @@"
        for kind, old_from, old_to, new_from, new_to in hunk:
            is_kept = kind == "equal"
            yield from (("-", " ")[is_kept] + line for line in before[old_from:old_to])
            yield from (f"+{line}" for line in after[new_from:new_to] if not is_kept)
    if before[_COMPARED_LINES:] or after[_COMPARED_LINES:]:
        yield AND_MORE


def _alike(these: Iterable[str], those: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, these, those)))
