"""Styled text, measured in terminal cells. What `wrap` and `fit` return is safe to paint.

A style is one of prompt-toolkit's, such as "bold ansigreen". hi uses only the terminal's own
palette and sets no background, so that its colours suit a light theme as well as a dark one.
"""

import re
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

_WORD = re.compile(r" +|[^ ]+")
_TAB = "    "


def cells(text: str) -> Iterator[tuple[str, int]]:
    """Each character as people see it, such as a joined emoji, and its width."""
    if text.isascii():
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
    """
    margin = width_of(first)
    if margin > width - 2:
        first, rest, margin = (), (), 0
    rest = [("", " " * margin)] * bool(margin) if rest is None else rest
    lines = _break(row, max(width - margin, 2))
    return [[*(rest if number else first), *line] for number, line in enumerate(lines)]


def _break(row: Iterable[Span], width: int) -> Iterator[list[Span]]:
    for line in _lines(row):
        if width_of(line) <= width:
            yield line
            continue
        filled: list[Span] = []
        room = width
        for word in _words(line):
            size = width_of(word)
            is_blank = not any(text.strip(" ") for _, text in word)
            if room < size <= width and not is_blank:
                yield filled
                filled, room = [], width
            for span in word:
                style, text = span
                if not text:
                    filled.append(span)
                pieces = [(text, _width(text))] if size <= room else cells(text)
                for at, (piece, taken) in enumerate(pieces):
                    if taken > room:
                        yield filled
                        filled, room = [], width
                        if piece == " " and at == 0:
                            continue  # the break stands for it
                    _extend(filled, style, piece)
                    room -= taken
                size -= _width(text)
        yield filled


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


def _words(line: Row) -> Iterator[list[Span]]:
    """Runs of blanks, and what lies between them, which may be in several styles."""
    word: list[Span] = []
    is_blank = False
    for span in line:
        if not span[1]:
            word.append(span)
        for piece in _WORD.findall(span[1]):
            if word and is_blank != (piece[0] == " "):
                marks = [word.pop()] if not word[-1][1] else []
                yield word
                word = marks
            word.append((span[0], piece))
            is_blank = piece[0] == " "
    yield word


def _extend(row: list[Span], style: str, text: str) -> None:
    if row and row[-1][0] == style and row[-1][1]:
        row[-1] = (style, row[-1][1] + text)
    elif text:
        row.append((style, text))


def _start_of(text: str, room: int) -> str:
    length = 0
    for cluster, width in cells(text):
        if (room := room - width) < 0:
            break
        length += len(cluster)
    return text[:length]


def _printable(text: str) -> str:
    return inert(text).replace("\t", _TAB)


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(width for _, width in cells(text))


@lru_cache(maxsize=4096)
def _cluster_width(cluster: str) -> int:
    return min(max(wcwidth.wcswidth(cluster), 0), 2)
