"""A table, as columns if there is room and as a list of records if not."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from hi.ui.markdown.inline import CODE_SPAN, inline
from hi.ui.rows import BOLD, DIM, Row, Span, width_of, wrap

_CELL_END = re.compile(rf"\\.|{CODE_SPAN}|(?P<bar>\|)")
_LINE_BREAK = re.compile(r"<br ?/?>")
_UNDERLINE = re.compile(r"(?=.*\|)(?=.*-)[-|: ]+")

_MOST_COLUMNS = 32
_LONGEST_HEADER = 1_000
_NARROWEST_SQUEEZE = 10
# A new row can widen a column, and so move the rows above it. That reaches back one page at most.
_PAGE_ROWS, _PAGE_SIZE = 50, 6_000

_BAR: Span = (DIM, " │ ")
Cell = Sequence[Row]
"""The lines of a cell, which <br> divides."""


def may_be_header(line: str) -> bool:
    return 0 < line.count("|") <= _MOST_COLUMNS and len(line) <= _LONGEST_HEADER


def is_underline(line: str) -> bool:
    return _UNDERLINE.fullmatch(line) is not None


@dataclass(frozen=True)
class Table:
    """One page of a table. Only the first shows the header."""

    margin: Row
    header: Sequence[Cell]
    underlines: Sequence[str]
    widths: Sequence[int]
    body: Sequence[Sequence[Cell]] = ()
    size: int = 0
    is_first: bool = True

    @staticmethod
    def start(header: str, underline: str, margin: Row) -> "Table":
        cells = [_cell(text, BOLD) for text in _split(header, _MOST_COLUMNS + 1)]
        underlines = _split(underline, len(cells)) + [""] * len(cells)
        return Table(margin, cells, underlines, [max(_width(cell), 1) for cell in cells])

    @property
    def is_full(self) -> bool:
        return len(self.body) >= _PAGE_ROWS or self.size >= _PAGE_SIZE

    def next_page(self) -> "Table":
        return replace(self, body=(), size=0, is_first=False)

    def with_row(self, line: str) -> "Table":
        cells = [_cell(text) for text in _split(line, len(self.header))]
        cells += [_cell("")] * (len(self.header) - len(cells))
        widths = list(map(max, self.widths, map(_width, cells)))
        size = self.size + len(line) + 10 * len(cells)  # even an empty cell takes time to lay out
        return replace(self, widths=widths, body=[*self.body, cells], size=size)

    def rows(self, width: int) -> Iterator[Row]:
        room = width - width_of(self.margin) - width_of([_BAR]) * (len(self.widths) - 1)
        widths = _squeezed(self.widths, room)
        if widths is None:
            return self._records(width)
        return ([*self.margin, *row] for row in self._grid(widths))

    def _grid(self, widths: Sequence[int]) -> Iterator[Row]:
        rule = [(DIM, "─┼─".join("─" * width for width in widths))]
        is_wrapped = widths != self.widths
        if self.is_first:
            yield from self._side_by_side(self.header, widths)
            yield rule
        for number, cells in enumerate(self.body):
            if is_wrapped and (number or not self.is_first):
                yield rule
            yield from self._side_by_side(cells, widths)

    def _side_by_side(self, cells: Sequence[Cell], widths: Sequence[int]) -> Iterator[Row]:
        columns = [
            [row for line in cell for row in wrap(line, width)]
            for cell, width in zip(cells, widths, strict=True)
        ]
        for parts in zip_longest(*columns, fillvalue=()):
            row: list[Span] = []
            for part, width, underline in zip(parts, widths, self.underlines, strict=False):
                row += [_BAR, *_aligned(part, width, underline)]
            yield row[1:]

    def _records(self, width: int) -> Iterator[Row]:
        for number, cells in enumerate(self.body or [[()] * len(self.header)]):
            if number or not self.is_first:
                yield ()
            for name, cell in zip(self.header, cells, strict=True):
                label = [*_joined(name), (DIM, ": ")] if _width(name) else []
                yield from wrap([*label, *_joined(cell)], width, self.margin, self.margin)


def _split(line: str, most: int) -> list[str]:
    """Any cells too many stay in the last, where GFM would drop them."""
    line = line.strip().removeprefix("|")
    bars = [found.start() for found in _CELL_END.finditer(line) if found["bar"]]
    if bars and bars[-1] == len(line) - 1:
        line = line[: bars.pop()]
    bars = bars[: most - 1]
    edges = zip([-1, *bars], [*bars, len(line)], strict=True)
    return [line[start + 1 : end].strip() for start, end in edges]


def _cell(text: str, style: str = "") -> Cell:
    lines = [text] if "`<br" in text else _LINE_BREAK.split(text)
    return [inline(line.strip().replace("\\|", "|"), style) for line in lines]


def _width(cell: Cell) -> int:
    return max(map(width_of, cell))


def _joined(cell: Cell) -> Row:
    return [span for line in cell for span in (("", "\n"), *line)][1:]


def _squeezed(widths: Sequence[int], room: int) -> Sequence[int] | None:
    """The widest columns give way. None if they would be too narrow to read."""
    if sum(widths) <= room:
        return widths
    squeezed = list(widths)
    for done, column in enumerate(sorted(range(len(widths)), key=widths.__getitem__)):
        squeezed[column] = min(widths[column], room // (len(widths) - done))
        if squeezed[column] < min(widths[column], _NARROWEST_SQUEEZE):
            return None
        room -= squeezed[column]
    return squeezed


def _aligned(row: Row, width: int, underline: str) -> Row:
    spare = width - width_of(row)
    left = 0 if not underline.endswith(":") else spare // 2 if underline[0] == ":" else spare
    spans = [("", " " * left), *row, ("", " " * (spare - left))]
    return [span for span in spans if span[1]]
