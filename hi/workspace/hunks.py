"""Applies a patch's hunks to one file. Lines that no hunk removes keep their bytes."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from hi.workspace import edits
from hi.workspace.edits import Line, Manner
from hi.workspace.files import FileError
from hi.workspace.likeness import fold, nearest
from hi.workspace.patch_syntax import Hunk


def new_file(hunks: Sequence[Hunk]) -> bytes:
    if any(sign != "+" and text for hunk in hunks for sign, text in hunk.lines):
        raise FileError("every line of a new file must start with `+`")
    text = "".join(f"{line}\n" for hunk in hunks for line in hunk.side("+"))
    return (text[:-1] if hunks and hunks[-1].final_newline is False else text).encode()


def apply_hunks(data: bytes, hunks: Sequence[Hunk]) -> bytes:
    manner = Manner(data)
    *lines, rest = edits.split(manner.text)
    final_newline = not rest.body
    if rest.body:
        lines.append(Line(rest.body, manner.ending))

    is_verbatim = any(text.endswith("\r") for hunk in hunks for _, text in hunk.lines)
    result: list[Line] = []
    done = 0
    for start, hunk in _placed([line.body for line in lines], list(map(_as_shown, hunks))):
        if start < done:
            raise FileError(f"two hunks overlap at line {start + 1}; make them one")
        result += lines[done:start]
        done = start + len(hunk.side("-"))
        result += _changed(lines[start:done], hunk, manner, is_verbatim)
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline
    result += lines[done:]
    if result and not final_newline:
        result[-1] = Line(result[-1].body, "")
    return manner.encode(edits.join(result))


def _as_shown(hunk: Hunk) -> Hunk:
    """A diff that a program made holds the file's BOM, and takes a lone CR for no line ending."""
    bom = "" if hunk.start else "\ufeff"
    lines = [
        (sign, piece)
        for sign, text in hunk.lines
        for piece in re.split(r"\r(?!$)", text.removeprefix(bom))
    ]
    return replace(hunk, lines=lines)


def _changed(old: Sequence[Line], hunk: Hunk, manner: Manner, is_verbatim: bool) -> list[Line]:
    """An added line ends as the one did that it replaces, unless the patch spells out its CRs."""
    remaining = iter(old)
    freed: deque[str] = deque()
    new = []
    for sign, text in hunk.lines:
        if sign == "+":
            ending = freed.popleft() if freed else manner.ending
            if is_verbatim:
                ending = "\r\n" if text.endswith("\r") else "\n"
            new.append(manner.new_line(text.removesuffix("\r"), ending))
        elif sign == "-":
            freed.append(next(remaining).ending)
        else:
            new.append(next(remaining))
            freed.clear()
    return new


def _placed(bodies: list[str], hunks: Sequence[Hunk]) -> list[tuple[int, Hunk]]:
    """Each hunk with the line at which it starts, in the file's order."""
    finder = _Finder(bodies)
    placed, after = [], 0
    for number, hunk in enumerate(hunks, start=1):
        try:
            start = finder.place(hunk, after)
        except FileError as error:
            raise FileError(f"hunk {number} {error}") from None
        placed.append((start, hunk))
        after = start + len(hunk.side("-"))
    return sorted(placed, key=lambda each: each[0])


class _Finder:
    def __init__(self, bodies: list[str]) -> None:
        self._bodies = bodies
        self._folded = list(map(fold, bodies))
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(self._folded):
            self._places[line].append(number)
        self._drift = 0

    def place(self, hunk: Hunk, after: int) -> int:
        """`after` is where the hunk before it ended."""
        for anchor in hunk.anchors:
            after = self._anchor(anchor, after)
        old = [line.removesuffix("\r") for line in hunk.side("-")]
        if not old:
            if hunk.start is not None:
                return min(max(hunk.start + self._drift, 0), len(self._bodies))
            return after + 1 if hunk.anchors and not hunk.is_at_end else len(self._bodies)
        if hunk.start is not None and not hunk.is_at_end:
            stated = max(hunk.start + self._drift, 0)
            if self._bodies[stated : stated + len(old)] == old:
                return stated

        starts = self._matches(old, is_at_end=hunk.is_at_end)
        later = [start for start in starts if start >= after]
        # A hunk may be out of order, but not before a line that it says it follows.
        starts = later if later or hunk.anchors else starts
        starts = [at for at in starts if self._bodies[at : at + len(old)] == old] or starts
        if not starts:
            raise FileError(f"does not match the file. {nearest(self._bodies, old)}")
        if hunk.start is not None:
            stated = hunk.start + self._drift
            start = min(starts, key=lambda start: abs(start - stated))
            self._drift = start - hunk.start
            return start
        if len(starts) > 1 and not hunk.anchors:
            raise FileError(
                f"has {len(starts)} matches (see lines {starts[0] + 1} and {starts[1] + 1}); "
                "add context, or `@@` and a line that comes before it"
            )
        return starts[0]

    def _matches(self, old: Sequence[str], *, is_at_end: bool) -> list[int]:
        wanted = list(map(fold, old))
        rarest = min(range(len(wanted)), key=lambda number: len(self._places[wanted[number]]))
        starts = [place - rarest for place in self._places[wanted[rarest]]]
        starts = [len(self._bodies) - len(old)] if is_at_end else starts
        return [at for at in starts if at >= 0 and self._folded[at : at + len(old)] == wanted]

    def _anchor(self, anchor: str, after: int) -> int:
        """Models give a whole line or its start, and repeat one for a second hunk under it."""
        wanted = fold(anchor)
        for fits in (str.__eq__, str.startswith):
            for numbers in (range(after, len(self._folded)), range(after)):
                for number in numbers:
                    if fits(self._folded[number].lstrip(), wanted):
                        return number
        hint = nearest(self._bodies, [anchor])
        raise FileError(f"follows `{anchor}`, but no line starts so. {hint}")
