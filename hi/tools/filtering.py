"""Shortens a command's output. It drops only what it knows, and looks hard for what went wrong."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import groupby
from typing import NamedTuple

from hi.workspace.output import without_colours

# Below this there is little to save, and the output may be a file's text, needed to the letter.
_SHORT_CHARS = 4_000
_SHORTEST_RUN = 5
_LINES_AFTER_TROUBLE = 3
_GAP_CHARS = 40

_TROUBLE = re.compile(
    r"\b(?:err(?:ors?)?|fail(?:ed|ures?|s)?|fatal|panic(?:ked)?|traceback|exception|not ok|denied"
    r"|cannot|segmentation fault|not found|undefined|aborted|killed)\b|[a-z](?:error|exception):"
    r"|^e  "
)
_PROGRESS = re.compile(
    r"""
      \ +(?:Compiling|Checking|Downloading|Downloaded|Fresh|Adding)\ \S+\ v\d   # cargo
    | test\ \S+\ \.\.\.\ ok$ | \w+\ \([\w.]+\)\ \.\.\.\ ok$                     # cargo, unittest
    | \S+::.*\ PASSED\ +\[\ *\d+%\]$ | (?:\S+\ )?\.+\ +\[\ *\d+%\]$             # pytest
    | \ *(?:===\ (?:RUN|PAUSE|CONT)|---\ PASS:)\ | go:\ downloading\            # go
    | \ *(?:Requirement\ already\ satisfied:|Collecting|Using\ cached)\         # pip
    | \ *[✓✔]\  | npm\ http\                                                    # node
    | \[\ *\d+(?:%|/\d+)\]\ (?:Building|Built\ target)\                         # cmake, ninja
    | Get:\d+\ | (?:Unpacking|Preparing\ to\ unpack|Selecting\ previously)\     # apt
    """,
    re.VERBOSE,
)


class _Row(NamedTuple):
    """What is shown for the lines from `first` to `last` of the whole output."""

    first: int
    last: int
    text: str


def condense(output: str, limit: int) -> tuple[str, bool]:
    """`output` in about `limit` characters, and whether anything of substance is left out."""
    lines = map(_as_on_screen, StringIO(output, newline="\n"))
    if len(output) <= min(_SHORT_CHARS, limit):
        return "\n".join(lines), False
    rows = _fitted(_without_progress(_without_repeats(output)), limit)
    text = "\n".join(row.text for row in rows)
    return text, len(output) > 4 * limit or text != "\n".join(lines)


def _as_on_screen(line: str) -> str:
    """A progress bar draws over itself after each CR. An error that it covered is kept."""
    line = line.rstrip("\r\n")
    if line.isprintable():
        return line
    *covered, shown = without_colours(line).rstrip("\r").split("\r")
    return "\n".join([*dict.fromkeys(filter(_is_trouble, covered)), shown])


def _is_trouble(line: str) -> bool:
    return _TROUBLE.search(line.lower()) is not None


def _without_repeats(output: str) -> Iterator[_Row]:
    number = 1
    for line, repeats in groupby(StringIO(output, newline="\n")):
        text, count = _as_on_screen(line), sum(1 for _ in repeats)
        if count < _SHORTEST_RUN:
            yield from (_Row(each, each, text) for each in range(number, number + count))
        else:
            yield _Row(
                number, number + count - 1, f"{text}\n[the same line {count - 1:,} more times]"
            )
        number += count


def _is_progress(row: _Row) -> bool:
    return bool(_PROGRESS.match(row.text)) and not _is_trouble(row.text)


def _without_progress(rows: Iterable[_Row]) -> Iterator[_Row]:
    """Of a run of such lines the last stays, since it tells where a command stopped."""
    for is_progress, group in groupby(rows, _is_progress):
        if not is_progress:
            yield from group
        elif len(run := list(group)) < _SHORTEST_RUN:
            yield from run
        else:
            first, last = run[0].first, run[-2].last
            yield from (_Row(first, last, f"[{last - first + 1:,} lines of progress]"), run[-1])


def _fitted(rows: Iterable[_Row], limit: int) -> list[_Row]:
    """The first rows, the last ones, and of those between, the ones that tell of trouble."""
    head: list[_Row] = []
    tail: deque[_Row] = deque()
    middle = _Middle(limit // 4)
    room, is_in_head = limit, True
    for row in rows:
        row = _narrowed(row, limit // 4)
        room -= len(row.text) + 1
        is_in_head = is_in_head and room >= limit * 3 // 4
        (head if is_in_head else tail).append(row)
        while room < middle.size and len(tail) > 1:
            room += len(tail[0].text) + 1
            middle.add(tail.popleft())
    return [*head, *middle.rows(), *tail]


def _narrowed(row: _Row, width: int) -> _Row:
    text, third = row.text, width // 3
    if len(text) <= width:
        return row
    trouble = _TROUBLE.search(text.lower(), third, len(text) - third)
    between = f"{text[max(trouble.start() - third // 4, 0) :][:third]} [...] " if trouble else ""
    return row._replace(text=f"{text[:third]} [...] {between}{text[len(text) - third :]}")


class _Middle:
    """Keeps the earliest trouble, which is most often the cause of the rest."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._rows: list[_Row] = []
        self._gap: tuple[int, int] | None = None
        self._owed = 0
        self._unshown = 0

    def add(self, row: _Row) -> None:
        is_trouble = _is_trouble(row.text)
        if is_trouble:
            self._owed = 1 + _LINES_AFTER_TROUBLE
            row = _narrowed(row, self._limit // 2)
        size = self.size + len(row.text) + 1 + _GAP_CHARS * bool(self._gap)
        if self._owed and size <= self._limit:
            self._rows = [*self.rows(), row]
            self.size, self._gap, self._unshown = size, None, 0
        else:
            self._gap = (self._gap[0] if self._gap else row.first, row.last)
            self._unshown += is_trouble
        self._owed = max(self._owed - 1, 0)

    def rows(self) -> list[_Row]:
        if not self._gap:
            return self._rows
        first, last = self._gap
        warning = f"; {self._unshown:,} of them look like errors" if self._unshown else ""
        return [*self._rows, _Row(first, last, f"[... lines {first}-{last} left out{warning} ...]")]
