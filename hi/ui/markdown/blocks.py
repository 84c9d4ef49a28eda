"""Reads Markdown a line at a time, into blocks that can be laid out at any width.

It is Markdown as models write it: a line break is a line break, and indents may be a little off.
"""

import re
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Protocol

from hi.ui import highlight
from hi.ui.markdown.inline import inline
from hi.ui.markdown.table import Table, is_underline, may_be_header
from hi.ui.rows import ACCENT, BOLD, DIM, GOOD, Row, Span, width_of, wrap
from hi.ui.screen import inert

# The last line is parsed again with each piece, so a longer one is read as several.
_LONGEST_LINE = 4_000
_DEEPEST = 12

_QUOTE = re.compile(r" {0,3}> ?")
_ITEM = re.compile(r"( *)([-*+]|[0-9]{1,9}[.)]) (?: {0,3}(?! ))?(?:\[(?P<task>[ xX])\](?: |$))?")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *+\1){2,} *")
_FENCE = re.compile(r"( *+)(`{3,}+(?!.*`)|~{3,}+(?!.*~))(.*)")

_BULLETS = "•◦▪"
_QUOTE_BAR: Span = (DIM, "▎ ")
_CODE_INDENT: Span = ("", "  ")
_HEADING_STYLES = {"#": f"{BOLD} underline {ACCENT}", "##": f"{BOLD} {ACCENT}"}


class Block(Protocol):
    def rows(self, width: int) -> Iterable[Row]: ...


@dataclass(frozen=True, slots=True)
class _Text:
    spans: Row
    first: Row
    rest: Row

    def rows(self, width: int) -> Iterable[Row]:
        if width_of(self.first) <= width * 2 // 3 - 1:
            return wrap(self.spans, width, self.first, self.rest)
        markers = [span for span in self.first if span[1].strip()]
        return wrap([*markers, *self.spans], width)


@dataclass(frozen=True)
class _Rule:
    margin: Row

    def rows(self, width: int) -> Iterable[Row]:
        line = [(DIM, "─" * max(width - width_of(self.margin), 2))]
        return wrap(line, width, self.margin)


@dataclass(frozen=True)
class _Container:
    """A quote, or a list item whose marker and text start at these columns."""

    margin: Span
    marker_at: int = 0
    text_at: int = 0


@dataclass(frozen=True)
class _Fence:
    mark: str
    indent: int
    language: str
    unsettled: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Header:
    """A line that the next may show to be a table's header."""

    line: str


class Parser:
    """All its state but `settled` is immutable, so a shallow copy can try out a line."""

    def __init__(self) -> None:
        self.settled: list[Block] = []
        self._tail = ""
        self._is_mid_line = False
        self._is_spaced = True
        self._nest: tuple[_Container, ...] = ()
        self._open: _Fence | Table | _Header | None = None

    def read(self, text: str) -> None:
        *lines, tail = (self._tail + inert(text)).split("\n")
        for line in lines:
            self._read_part(self._shortened(line))
            self._is_mid_line = False
        self._tail = self._shortened(tail)

    def draft(self) -> list[Block]:
        """What would follow `settled` if the text ended here."""
        trial = copy(self)
        trial.settled = []
        is_closing = isinstance(self._open, _Fence) and self._tail.lstrip(" >") in ("`", "``")
        if self._tail.strip() and not is_closing:
            trial._read_part(self._tail)
        trial._close()
        return trial.settled

    def _shortened(self, line: str) -> str:
        """Reads the start of a line that is too long, and returns the rest."""
        start = 0
        while (end := start + _LONGEST_LINE) < len(line):
            end = line.rfind(" ", end - 100, end) + 1 or end
            self._read_part(line[start:end])
            self._is_mid_line, start = True, end
        return line[start:]

    def _read_part(self, part: str) -> None:
        part = part.expandtabs(4)
        if not self._is_mid_line:
            self._read_line(part)
        elif isinstance(self._open, _Fence):
            self._add_code(self._open, part)
        else:
            self._close()
            self._add(inline(part.strip()))

    def _read_line(self, line: str) -> None:
        kept, line = self._within_nest(line)
        if len(kept) == len(self._nest) and self._continue(line):
            return
        was_set_off = isinstance(self._open, _Fence | Table)
        self._close()
        self._nest = kept
        if was_set_off:
            self._space()
        first = self._margin()
        while len(self._nest) < _DEEPEST and (found := self._container_at(line)):
            container, marker, line = found
            self._nest += (container,)
            first.append(marker)
        self._start(line.rstrip(), first)

    def _within_nest(self, line: str) -> tuple[tuple[_Container, ...], str]:
        """The containers that the line stays in, and what is left of it there."""
        kept = []
        for container in self._nest:
            indent = min(_indent(line), container.text_at)
            if container.margin == _QUOTE_BAR:
                if not (quote := _QUOTE.match(line)):
                    break
                indent = quote.end()
            elif indent < container.text_at and line.strip() and not isinstance(self._open, _Fence):
                if indent < container.marker_at + 2:
                    break
                container = replace(container, text_at=indent)  # as with two blanks under "1. "
            kept.append(container)
            line = line[indent:]
        return tuple(kept), line

    def _continue(self, line: str) -> bool:
        """Gives the line to the open block, if it belongs there."""
        match self._open:
            case _Fence(mark, indent) as fence:
                text = line.strip()
                if text.startswith(mark) and not text.strip(mark) and _indent(line) < indent + 4:
                    self._close()
                    self._space()
                else:
                    self._add_code(fence, line[min(_indent(line), indent) :].rstrip())
            case _Header(header) if is_underline(line):
                self._space()
                self._open = Table.start(header, line, self._margin())
            case Table() as table if "|" in line and not _HEADING.match(line):
                if table.is_full:
                    self._close()
                    table = table.next_page()
                self._open = table.with_row(line)
            case _:
                return False
        return True

    def _container_at(self, line: str) -> tuple[_Container, Span, str] | None:
        """What the line opens, the marker to show for it, and the rest of the line."""
        if quote := _QUOTE.match(line):
            return _Container(_QUOTE_BAR), _QUOTE_BAR, line[quote.end() :]
        item = _ITEM.match(line)
        if not item or _RULE.fullmatch(line):
            return None
        depth = sum(container.margin != _QUOTE_BAR for container in self._nest)
        marker = _marker(item[2], item["task"], depth)
        text_at = item.start("task") - 1 if item["task"] else item.end()
        container = _Container(("", " " * width_of([marker])), len(item[1]), text_at)
        return container, marker, line[item.end() :]

    def _start(self, line: str, first: Row) -> None:
        has_marker = first != self._margin()
        if not line and not has_marker:
            self._space()
        elif fence := _FENCE.fullmatch(line):
            self._start_fence(fence, first if has_marker else None)
        elif heading := _HEADING.fullmatch(line):
            if not self._nest:
                self._space()
            title = heading[2].removesuffix(f" {heading[1]}")
            self._add(inline(title, _HEADING_STYLES.get(heading[1], BOLD)), first)
        elif _RULE.fullmatch(line):
            self._emit(_Rule(first))
        elif may_be_header(line) and not has_marker:
            self._open = _Header(line)
        else:
            self._add_prose(line, first)

    def _start_fence(self, fence: re.Match[str], marker: Row | None) -> None:
        if marker:
            self._add((), marker)
        else:
            self._space()
        info = fence[3].strip()
        language = re.split(r"[\s,:{]", info)[0]
        if info != language or "." in info:  # it says more than the colours will
            self._add([_CODE_INDENT, (DIM, info)])
        self._open = _Fence(fence[2], len(fence[1]), language)

    def _add_prose(self, line: str, first: Row) -> None:
        text = line.lstrip(" ")
        indent = [("", " " * _indent(line))] if text != line else []
        is_code = _indent(line) >= 4 and not self._nest
        spans = [("", text)] if is_code else inline(text)
        self._emit(_Text(spans, [*first, *indent], [*self._margin(), *indent]))

    def _add_code(self, fence: _Fence, line: str) -> None:
        lines = (*fence.unsettled, line)
        rows = highlight.settled(lines, fence.language)
        self._emit_code(rows)
        self._open = replace(fence, unsettled=lines[len(rows) :])

    def _close(self) -> None:
        match self._open:
            case _Fence(language=language, unsettled=lines):
                self._emit_code(highlight.unfinished(lines, language))
            case _Header(line):
                self._add_prose(line, self._margin())
            case Table() as table:
                self._emit(table)
        self._open = None

    def _space(self) -> None:
        if not self._is_spaced:
            self._add(())
        self._is_spaced = True

    def _add(self, spans: Row, first: Row = ()) -> None:
        margin = self._margin()
        self._emit(_Text(spans, first or margin, margin))

    def _emit_code(self, rows: Iterable[Row]) -> None:
        margin = [*self._margin(), _CODE_INDENT]
        for row in rows:
            self._emit(_Text(row, margin, margin))

    def _emit(self, block: Block) -> None:
        self.settled.append(block)
        self._is_spaced = False

    def _margin(self) -> list[Span]:
        return [container.margin for container in self._nest]


def _marker(written: str, task: str | None, depth: int) -> Span:
    number = f"{written} " if written[0].isdigit() else ""
    if task:
        return ("", f"{number}☐ ") if task == " " else (GOOD, f"{number}✓ ")
    return "", number or f"{_BULLETS[depth % len(_BULLETS)]} "


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
