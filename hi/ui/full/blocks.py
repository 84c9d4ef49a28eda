"""The pieces of a transcript. Each is laid out when it comes into view, and again only if it or
the width changes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hi.ui.diffs import DiffLine
from hi.ui.full.table import listed
from hi.ui.markdown import Markdown
from hi.ui.rows import ACCENT, BAD, BOLD, DIM, GOOD, WARNING, Row, fit, width_of, wrap
from hi.ui.screen import Tone
from hi.wording import counted
from hi.workspace.output import without_colours

STYLES: dict[Tone, str] = {
    "plain": "",
    "bold": BOLD,
    "dim": DIM,
    "green": GOOD,
    "red": BAD,
    "yellow": WARNING,
}

_LIVE_LINES = 8
_LIVE_BYTES = 8192


class Line(NamedTuple):
    row: Row
    margin: Row = ()


def lines_of(text: str, style: str = "", margin: Row = ()) -> list[Line]:
    return [Line([(style, line)], margin) for line in text.split("\n")]


def diff_of(lines: Iterable[DiffLine], indent: str = "") -> list[Line]:
    return [
        Line([(STYLES[tone], text)], [(DIM, indent + (f"{number:>4} " if number else ""))])
        for text, tone, number in lines
    ]


class Block:
    """By itself, a blank line."""

    style = ""
    """Laid over its rows' own."""
    is_open = False
    _laid_out: tuple[int, bool, Sequence[Row]] | None = None

    def rows(self, width: int) -> Sequence[Row]:
        if self._laid_out is None or self._laid_out[:2] != (width, self.is_open):
            self._laid_out = width, self.is_open, self._lay_out(width)
        return self._laid_out[2]

    def _lay_out(self, width: int) -> Sequence[Row]:
        return [()]


class Words(Block):
    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines

    def _lay_out(self, width: int) -> Sequence[Row]:
        return _wrapped(self._lines, width)


class Listing(Block):
    def __init__(self, cells: Sequence[Sequence[str]]) -> None:
        self._cells = cells

    def _lay_out(self, width: int) -> Sequence[Row]:
        return listed(self._cells, width)


class Prose(Block):
    def __init__(self) -> None:
        self.markdown = Markdown()

    def rows(self, width: int) -> Sequence[Row]:
        return self.markdown.rows(max(width, 2))


class Thought(Prose):
    style = f"{DIM} italic nobold ansidefault"

    def __init__(self, is_shown: Callable[[], bool]) -> None:
        super().__init__()
        self._is_shown = is_shown

    def rows(self, width: int) -> Sequence[Row]:
        return super().rows(width) if self._is_shown() else [fit([("", "thinking…")], width)]


class Action(Block):
    """A tool call or a check's stage: one line, and some or all of what came of it."""

    def __init__(self, name: str, subject: str) -> None:
        self.name, self.subject = name, subject
        self._mark = ACCENT, "● "
        self._outcome: Row = ()
        self._glimpse: Sequence[Line] = ()
        self._whole: Sequence[Line] = ()

    def end(
        self, style: str, outcome: Row, whole: Sequence[Line] = (), glimpse: Sequence[Line] = ()
    ) -> None:
        """`glimpse` is shown while it is closed."""
        self._mark = style, {GOOD: "✓ ", BAD: "✗ "}.get(style, "! ")
        self._outcome, self._whole, self._glimpse, self._laid_out = outcome, whole, glimpse, None

    def _lay_out(self, width: int) -> Sequence[Row]:
        head = [(BOLD, self.name), ("", f" {self.subject}".rstrip())]
        outcome = [("", "  "), *self._outcome] if self._outcome else []
        if self.is_open:
            return wrap([*head, *outcome], width, [self._mark]) + _wrapped(self._whole, width)
        outcome = fit(outcome, width * 2 // 3)
        first = fit([self._mark, *head], width - width_of(outcome)) + outcome
        glimpse = [fit([*line.margin, *line.row], width) for line in self._glimpse]
        if glimpse and (more := len(self._whole) - len(glimpse)) > 0:
            is_start = self._glimpse[0] is self._whole[0]
            gap = fit([(DIM, f"  … {counted(more, 'more line')} (Ctrl-O)")], width)
            glimpse.insert(len(glimpse) if is_start else 0, gap)
        return [first, *glimpse]


class Live(Block):
    """The last lines of a command that is still running."""

    def __init__(self, hide: Callable[[str], str]) -> None:
        self._hide = hide
        self._tail = b""

    def add(self, data: bytes) -> None:
        self._tail, self._laid_out = (self._tail + data[-_LIVE_BYTES:])[-_LIVE_BYTES:], None

    def _lay_out(self, width: int) -> Sequence[Row]:
        text = self._hide(without_colours(self._tail.decode(errors="replace")))
        lines = text.rstrip("\r\n").split("\n")[-_LIVE_LINES:]
        # A progress bar returns to the start of its line, and writes over it.
        latest = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
        return [fit([(DIM, f"  {line}")], width) for line in latest]


def _wrapped(lines: Iterable[Line], width: int) -> list[Row]:
    return [row for line in lines for row in wrap(line.row, width, line.margin)]
