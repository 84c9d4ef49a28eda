"""Colours the diffs in a text, and numbers their lines."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hi.tools.editing import Edited
from hi.ui.screen import Tone
from hi.workspace.diffs import diff_lines

_HUNK = re.compile(r"@@ -(\d{1,9})\S* \+(\d{1,9})\S* @@")
_FILE = re.compile(r"(--- |\+\+\+ )(a/|b/|/dev/null)|diff --git |index \w+\.\.")


class DiffLine(NamedTuple):
    text: str
    tone: Tone = "plain"
    number: int | None = None
    """In the old file for a line that goes, and else in the new."""


def coloured(lines: Iterable[str]) -> Iterator[DiffLine]:
    """Every line is kept. Those outside a hunk are left as they are."""
    old = new = 0
    is_in_hunk = False
    for line in lines:
        if hunk := _HUNK.match(line):
            old, new, is_in_hunk = int(hunk[1]), int(hunk[2]), True
            yield DiffLine(line, "dim")
        elif _FILE.match(line):
            is_in_hunk = False
            yield DiffLine(line, "bold" if line.startswith("+++") else "dim")
        elif is_in_hunk and line[:1] in ("+", "-", " "):
            tone: Tone = "green" if line[0] == "+" else "red" if line[0] == "-" else "plain"
            yield DiffLine(line, tone, old if line[0] == "-" else new)
            old, new = old + (line[0] != "+"), new + (line[0] != "-")
        else:
            yield DiffLine(line)


def of_edit(edit: Edited) -> list[DiffLine]:
    if any(b"\0" in data for data in (edit.old, edit.new) if data):
        return [DiffLine("[a binary file]", "dim")]
    return list(coloured(diff_lines(edit.old or b"", edit.new or b"")))
