"""Rows in columns, of which one can be selected."""

from collections.abc import Sequence

from hi.ui.rows import ACCENT, DIM, Row, Span, fit, width_of, wrap

_GAP = 2


class Table:
    def __init__(self, rows: Sequence[Sequence[str]] = (), selected: int = 0) -> None:
        self.cells = rows
        self.selected = selected
        self._top = 0

    @property
    def current(self) -> Sequence[str] | None:
        return self.cells[self.selected] if self.cells else None

    def move(self, by: int) -> None:
        """A step goes round the ends, and a leap stops at them."""
        if count := len(self.cells):
            to = self.selected + by
            self.selected = to % count if abs(by) == 1 else min(max(to, 0), count - 1)

    def rows(self, width: int, height: int) -> list[Row]:
        """One line for each, scrolled to keep the selected one in view."""
        self._top = min(max(self._top, self.selected - height + 1), self.selected)
        shown = self.cells[self._top : self._top + height]
        widths = _widths(shown, width - 2)
        rows: list[Row] = []
        for at, cells in enumerate(shown, self._top):
            style, mark = (f"bold {ACCENT}", "▸ ") if at == self.selected else ("", "  ")
            lead, last = _columns(cells, widths, style)
            rows.append(fit([(style, mark), *lead, last], width))
        return rows


def listed(cells: Sequence[Sequence[str]], width: int) -> list[Row]:
    """Whole, with the last column wrapped."""
    widths = _widths(cells, 2 * width)
    rows: list[Row] = []
    for each in cells:
        lead, (_, last) = _columns(each, widths, ACCENT)
        if width_of(lead) > width * 2 // 3:
            rows += wrap([*lead, ("", last)], width)
        else:
            rows += wrap([("", last)], width, lead)
    return rows


def _widths(rows: Sequence[Sequence[str]], room: int) -> list[int]:
    columns = zip(*rows, strict=True)
    return [min(max(width_of([("", cell)]) for cell in column), room) for column in columns]


def _columns(cells: Sequence[str], widths: Sequence[int], style: str) -> tuple[list[Span], Span]:
    """All but the last, padded; and the last."""
    *others, last = [(DIM if at else style, cell) for at, cell in enumerate(cells)]
    lead: list[Span] = []
    for span, width in zip(others, widths, strict=False):
        cell = fit([span], width)
        lead += *cell, ("", " " * (width - width_of(cell) + _GAP))
    return lead, last
