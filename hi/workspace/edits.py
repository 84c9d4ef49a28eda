"""Changes to a file's text that leave every other byte alone. No I/O happens here.

Models see and write UTF-8 with LF and no BOM. Files are decoded with `surrogateescape`, so that
bytes in any other encoding come back out exactly as they went in.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from hi.workspace.files import FileError
from hi.workspace.likeness import fold, nearest, pair_lines

_BOM = "\ufeff"
_LINE_END = r"(\r\n|\r|\n)"
_UNDECODED = "[\udc80-\udcff]"
_MOST_PLACES_NAMED = 8


class Line(NamedTuple):
    body: str
    ending: str


class Manner:
    """How a file is written, and so how new lines must be written to fit it."""

    def __init__(self, data: bytes) -> None:
        text = data.decode(errors="surrogateescape")
        self._bom = _BOM if text.startswith(_BOM) else ""
        self.text = text.removeprefix(_BOM)
        endings = Counter(re.findall(_LINE_END, text))
        self.ending = max(endings, key=endings.__getitem__, default="\n")
        self._is_utf8 = not re.search(_UNDECODED, text)

    def new_line(self, body: str, ending: str) -> Line:
        if not (self._is_utf8 or body.isascii()):
            raise FileError("the file is not UTF-8, so only ASCII text can be written to it")
        return Line(body, ending)

    def encode(self, text: str) -> bytes:
        return (self._bom + text).encode(errors="surrogateescape")


def split(text: str) -> list[Line]:
    """The last line has no ending, and is empty if `text` ends with one."""
    pieces = re.split(_LINE_END, text)
    return list(map(Line, pieces[::2], [*pieces[1::2], ""]))


def join(lines: Iterable[Line]) -> str:
    return "".join(body + ending for body, ending in lines)


def as_shown(data: bytes) -> str:
    """A file as a model sees it."""
    return _with_lf(data.decode("utf-8-sig", "replace"))


def rewrite(data: bytes, content: str) -> bytes:
    """`content` in the manner of the file that it replaces: same BOM, same line endings."""
    if not data:
        return content.encode()
    manner = Manner(data)
    new = _with_lf(content.removeprefix(_BOM))
    return manner.encode(_merge(manner.text, as_shown(data), new, manner))


def replace(data: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """Put `new` for `old`, and count the changes. Any line ending matches any other."""
    if not old:
        raise FileError("old_text is empty (0 matches); to create a file, use write")
    manner, old, new = Manner(data), _with_lf(old), _with_lf(new)
    text = manner.text
    merged: dict[str, str] = {}
    pieces: list[str] = []
    done = 0
    spans = _find(text, old, everywhere=everywhere)
    for start, end in spans:
        # In Shift-JIS and GBK, the second byte of a character can look like ASCII.
        if start and re.match(f"{_UNDECODED}[@-~]", text[start - 1 : start + 1]):
            raise FileError("old_text may start inside a character; start it at another place")
        if (found := text[start:end]) not in merged:
            merged[found] = _merge(found, old, new, manner)
        pieces += text[done:start], merged[found]
        done = end
    return manner.encode("".join(pieces) + text[done:]), len(spans)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _find(text: str, old: str, *, everywhere: bool) -> list[tuple[int, int]]:
    """Where `old` is. Only if it is nowhere do look-alikes count, and spaces at a line's end."""
    lines = split(text)
    bodies = [line.body for line in lines]
    view, wanted = _View(lines, bodies), old
    if wanted not in view.text:
        view, wanted = _View(lines, map(fold, bodies)), "\n".join(map(fold, old.split("\n")))
    starts = list(view.find_all(wanted)) if wanted.strip() or wanted == old else []
    if wanted != old and old.endswith((" ", "\t")):
        # Those spaces are gone from `wanted`, and "x = 1 " must not match in "x = 10".
        starts = [at for at in starts if view.is_line_end(at + len(wanted))]
    if not starts:
        raise FileError("old_text has 0 matches. " + nearest(bodies, old.split("\n")))
    # A second match may overlap the first, as "--" does in "---".
    overlaps = view.text.find(wanted, starts[0] + 1, starts[0] + 2 * len(wanted) - 1) >= 0
    if not everywhere and (len(starts) > 1 or overlaps):
        places = dict.fromkeys(str(view.line_at(at) + 1) for at in starts[:_MOST_PLACES_NAMED])
        raise FileError(
            f"old_text has {max(len(starts), 2)} matches (see line {', '.join(places)}); "
            "add the lines around it to make it unique, or set replace_all"
        )
    return [(view.in_file(at), view.in_file(at + len(wanted))) for at in starts]


class _View:
    """A file with other `bodies` for its lines, each character in the same column as before."""

    def __init__(self, lines: Sequence[Line], bodies: Iterable[str]) -> None:
        shown = list(bodies)
        self.text = "\n".join(shown)
        self._starts = list(accumulate((len(body) + 1 for body in shown), initial=0))
        self._file_starts = list(accumulate((len(a) + len(b) for a, b in lines), initial=0))

    def find_all(self, wanted: str) -> Iterator[int]:
        at = self.text.find(wanted)
        while at >= 0:
            yield at
            at = self.text.find(wanted, at + len(wanted))

    def is_line_end(self, offset: int) -> bool:
        return self.text[offset : offset + 1] in ("", "\n")

    def line_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def in_file(self, offset: int) -> int:
        line = self.line_at(offset)
        return self._file_starts[line] + offset - self._starts[line]


def _merge(found: str, old: str, new: str, manner: Manner) -> str:
    """`new`, with the bytes of `found` in every line that `old`, its spelling, shares with it."""
    had, old_bodies, new_bodies = split(found), old.split("\n"), new.split("\n")
    pairs = pair_lines(old_bodies, new_bodies)
    kept = set(pairs.values())
    merged, place = [], 0
    for number, body in enumerate(new_bodies):
        if number in pairs:
            place = pairs[number]
            merged.append(Line(had[place].body, had[place].ending or manner.ending))
            place += 1
        elif place < len(had) and place not in kept:
            merged.append(manner.new_line(body, had[place].ending or manner.ending))
            place += 1
        else:
            merged.append(manner.new_line(body, manner.ending))
    return join(merged[:-1]) + merged[-1].body
