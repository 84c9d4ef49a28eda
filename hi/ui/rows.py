"""Styled text, measured in terminal cells. What `wrap` and `fit` return is safe to paint.

A style is one of prompt-toolkit's, such as "bold ansigreen". hi uses only the terminal's own
palette and sets no background, so that its colours suit a light theme as well as a dark one.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import wcwidth

from hi.ui.screen import inert

Span = tuple[str, str]
"""A style, and text. An empty span keeps its place through `wrap`, so it can mark the cursor."""
Row = Sequence[Span]

DIM, BOLD = "dim", "bold"
ACCENT, GOOD, BAD, WARNING = "ansicyan", "ansigreen", "ansired", "ansiyellow"
CURSOR: Span = ("cursor", "")

_TAB = "    "
# Finding clusters is slow, so spare it where each character is one cell: Latin, Cyrillic,
# punctuation, arrows, lines and bullets.
_NARROW = re.compile(
    "[ -~\xa0-\xac\xae-\u02ff\u0400-\u0482\u2010-\u2027\u2190-\u21ff\u2500-\u25fc]*"
)
# In the shape of a line, the two cells of a wide character.
_LEFT, _RIGHT = "\x01", "\x02"


def cells(text: str) -> Iterator[tuple[str, int]]:
    """Each character as people see it, such as a joined emoji, and its width."""
    if _is_narrow(text):
        return ((character, 1) for character in text)
    return ((cluster, _cluster_width(cluster)) for cluster in wcwidth.iter_graphemes(text))


def width_of(row: Iterable[Span]) -> int:
    return sum(_width(text) for _, text in row)


def fit(row: Iterable[Span], width: int) -> list[Span]:
    """On one line, which ends in an ellipsis if it had to be cut."""
    # No cell holds more characters than this, unless it was made to be a nuisance.
    spans = [(style, _printable(text[: 16 * width + 1]).replace("\n", " ")) for style, text in row]
    if width_of(spans) <= width:
        return spans
    kept, room = [], width - 1
    for style, text in spans:
        start = _start_of(text, room)
        kept.append((style, start))
        room -= _width(start)
        if start != text:
            return [*kept, (style, "…" * (width > 0))]
    return kept


def spread(left: Row, right: Row, width: int) -> list[Span]:
    """One at each end of a line. The right one is cut only to leave the other a third."""
    right = fit(right, width - min(width_of(left) + 1, width // 3))
    left = fit(left, width - width_of(right) - bool(width_of(right)))
    return [*left, ("", " " * (width - width_of([*left, *right]))), *right]


def wrap(row: Iterable[Span], width: int, first: Row = (), rest: Row | None = None) -> list[Row]:
    """Broken at line feeds, between words, and inside a word that is longer than a line.

    `first` stands before the first line, and `rest` before the others: by default, as many blanks.
    Blanks keep their cells, except one that falls just past the edge: the break stands for it.
    """
    first = [(style, _printable(text)) for style, text in first]
    if rest is None:
        rest = [("", " " * width_of(first))] if first else []
    rest = [(style, _printable(text)) for style, text in rest]
    room = width - max(width_of(first), width_of(rest))
    if room < 2:
        first, rest, room = [], [], max(width, 2)
    lines = (part for line in _lines(row) for part in _break(line, room))
    return [[*(rest if number else first), *line] for number, line in enumerate(lines)]


def _lines(row: Iterable[Span]) -> Iterator[list[Span]]:
    line: list[Span] = []
    for span in row:
        style, text = span
        if not text:
            line.append(span)
            continue
        for number, piece in enumerate(_printable(text).split("\n")):
            if number:
                yield line
                line = []
            if piece:
                line.append((style, piece))
    yield line


def _break(line: list[Span], width: int) -> list[list[Span]]:
    shape, offsets = _shape(line)
    if len(shape) <= width:
        return [line]
    ranges = [(offsets[start], offsets[end]) for start, end in _ranges(shape, width)]
    starts = [start for start, _ in ranges]
    rows: list[list[Span]] = [[] for _ in ranges]
    at = 0
    for style, text in line:
        first = bisect_right(starts, at) - 1
        if not text:
            rows[first].append((style, text))
        for number in range(first, bisect_left(starts, at + len(text))):
            start, end = ranges[number]
            if piece := text[max(start - at, 0) : end - at]:
                rows[number].append((style, piece))
        at += len(text)
    return rows


def _shape(line: Row) -> tuple[str, Sequence[int]]:
    """A character for each cell, and where in the line's text each cell starts and the last ends.

    What has no width shares the cell that follows it.
    """
    text = "".join(text for _, text in line)
    if _is_narrow(text):
        return text, range(len(text) + 1)
    shape, offsets, at = [], [0], 0
    for _, text in line:
        for cluster, width in cells(text):
            at += len(cluster)
            if width == 2:
                shape.append(_LEFT + _RIGHT)
            elif width == 1:
                shape.append(" " if cluster == " " and at == offsets[-1] + 1 else "x")
            offsets += [at] * width
    offsets[-1] = at
    return "".join(shape), offsets


def _ranges(shape: str, width: int) -> Iterator[tuple[int, int]]:
    """The cells of each row. Chinese has no blanks, so a row may end beside any wide character."""
    start = 0
    while (end := start + width) < len(shape):
        if shape[end] == _RIGHT:
            end -= 1
        elif shape[end] not in (" ", _LEFT):
            word = max(shape.rfind(" ", start, end), shape.rfind(_RIGHT, start, end)) + 1
            if shape[start:word].strip(" "):
                end = word
        yield start, end
        start = end + (shape[end] == " ")
    yield start, len(shape)


def _start_of(text: str, room: int) -> str:
    length = 0
    for cluster, width in cells(text):
        if (room := room - width) < 0:
            break
        length += len(cluster)
    return text[:length]


def _printable(text: str) -> str:
    return inert(text).replace("\t", _TAB)


def _is_narrow(text: str) -> bool:
    return text.isascii() or _NARROW.fullmatch(text) is not None


def _width(text: str) -> int:
    return len(text) if _is_narrow(text) else sum(width for _, width in cells(text))


@lru_cache(maxsize=4096)
def _cluster_width(cluster: str) -> int:
    return min(max(wcwidth.wcswidth(cluster), 0), 2)
