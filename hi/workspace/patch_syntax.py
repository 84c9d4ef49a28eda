"""Reads a patch, in the `*** Begin Patch` form or as a unified diff. No I/O happens here.

Models miscount lines and drop the space before an empty one, so neither is held against them.
"""

import codecs
import os
import re
from dataclasses import dataclass, field

from hi.errors import HiError

_RANGES = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_SECTION = re.compile(r"\*\*\* (Add|Delete|Update) File: *(\S.*)")
_EXTENDED_HEADER = re.compile(
    r"(old mode|new mode|new file mode|deleted file mode|index|(?:dis)?similarity index"
    r"|(?:rename|copy) (?:from|to)) (.*)"
)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_NO_FILE = "/dev/null"


class PatchError(HiError):
    """The text is not a patch that hi can read."""


@dataclass
class Hunk:
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each with its sign: space, minus or plus."""
    start: int | None = None
    """How many lines it says come before it."""
    anchors: list[str] = field(default_factory=list)
    """Lines that come before it, in order."""
    is_at_end: bool = False
    final_newline: bool | None = None
    """Whether the file then ends with a line ending. None leaves that as it is."""

    def side(self, sign: str) -> list[str]:
        return [text for mark, text in self.lines if mark in (" ", sign)]


@dataclass
class FilePatch:
    source: str | None
    """None if the file is new."""
    target: str | None
    """None if the file is to go."""
    hunks: list[Hunk] = field(default_factory=list)
    is_copy: bool = False
    is_executable: bool | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in (self.source, self.target) if name is not None]


def parse_patch(text: str) -> list[FilePatch]:
    lines = text.removeprefix("\ufeff").rstrip("\n").split("\n")
    # In a diff of a CRLF file only the content has CR. If the first line has, all was converted.
    if lines[0].endswith("\r"):
        lines = [line.removesuffix("\r") for line in lines]
    is_envelope = any(_SECTION.match(line) for line in lines)
    patches = _Reader(lines).envelope() if is_envelope else _Reader(lines).unified()
    if not patches:
        raise PatchError(
            "the patch names no file; start each with `*** Update File: PATH` (or Add, Delete), "
            "or with `--- a/PATH` and `+++ b/PATH`"
        )
    return patches


class _Reader:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._at = 0
        self._last_hunk_end = 0

    def envelope(self) -> list[FilePatch]:
        is_open = False
        while not _SECTION.match(self._peek()):
            is_open |= self._next().strip() == "*** Begin Patch"
        patches = []
        while section := _SECTION.match(self._peek()):
            self._next()
            patches.append(self._section(section[1], section[2].strip()))
        if self._has_more and self._peek().strip() != "*** End Patch":
            raise self._unexpected()
        if is_open and not self._has_more:
            raise PatchError("the patch has no `*** End Patch`, so it may have been cut short")
        # Some models wrap each file on its own.
        if any(_SECTION.match(line) for line in self._lines[self._at :]):
            patches += self.envelope()
        return patches

    def unified(self) -> list[FilePatch]:
        patches = []
        while self._has_more:
            if self._peek().startswith("diff --git "):
                patches.append(self._git_file())
            elif self._is_at_names():
                patches.append(FilePatch(*_plain_names(*self._names()), self._unified_hunks()))
            elif self._peek().startswith(("Binary files ", "GIT binary patch")):
                raise PatchError("a binary file cannot be patched")
            elif patches and self._peek().startswith(("@@", "+", "-")) and self._peek() != "-- ":
                # Whatever came between, these belong to a hunk. Skipping them would lose a change.
                raise self._unexpected(self._last_hunk_end)
            else:
                self._next()
        return patches

    def _section(self, verb: str, name: str) -> FilePatch:
        patch = FilePatch(None if verb == "Add" else name, None if verb == "Delete" else name)
        if verb == "Update" and self._peek().startswith("*** Move to:"):
            patch.target = self._next().partition(":")[2].strip()
        while self._has_more and not self._peek().startswith("*** "):
            hunk = self._hunk_header()
            self._hunk_body(hunk, self._loose_length(in_envelope=True))
            if self._peek().strip() == "*** End of File":
                hunk.is_at_end = bool(self._next())
            if hunk.lines:
                patch.hunks.append(hunk)
            elif self._peek().strip() and not self._peek().startswith("*** "):
                raise self._unexpected()
            self._skip_empty_lines()
        return patch

    def _git_file(self) -> FilePatch:
        name = _git_name(self._next().removeprefix("diff --git "))
        headers = {}
        while header := _EXTENDED_HEADER.match(self._peek()):
            headers[header[1]] = _unquote(header[2])
            self._next()
        if any(re.search(r"(^| )1[26]0000$", value) for value in headers.values()):
            raise PatchError(f"{name} is a link or a submodule, which a patch cannot change")
        old, new = _plain_names(*self._names()) if self._is_at_names() else (name, name)
        name = name or new or old or ""
        source = headers.get("rename from") or headers.get("copy from") or name
        target = headers.get("rename to") or headers.get("copy to") or name
        mode = headers.get("new mode") or headers.get("new file mode")
        return FilePatch(
            None if old is None or "new file mode" in headers else source,
            None if new is None or "deleted file mode" in headers else target,
            self._unified_hunks(),
            is_copy="copy from" in headers,
            is_executable=mode.endswith("755") if mode else None,
        )

    def _unified_hunks(self) -> list[Hunk]:
        hunks = []
        while self._peek().startswith("@@"):
            ranges = _RANGES.match(self._peek())
            hunks.append(hunk := self._hunk_header())
            counted = ranges and self._counted_length(int(ranges[2] or 1), int(ranges[3] or 1))
            self._hunk_body(hunk, counted or self._loose_length(in_envelope=False))
            self._skip_empty_lines()
        self._last_hunk_end = self._at
        return hunks

    def _hunk_header(self) -> Hunk:
        hunk = Hunk()
        while self._peek().startswith("@@"):
            line = self._next()
            if ranges := _RANGES.match(line):
                hunk.start = int(ranges[1]) if ranges[2] == "0" else max(int(ranges[1]) - 1, 0)
            elif anchor := line.removeprefix("@@").removesuffix("@@").strip().removeprefix("..."):
                hunk.anchors.append(anchor)
        return hunk

    def _hunk_body(self, hunk: Hunk, length: int) -> None:
        for _ in range(length):
            line = self._next() or " "
            if line[0] != "\\":
                hunk.lines.append((line[0], line[1:]))
            elif hunk.lines:  # "\ No newline at end of file", said of the line before
                hunk.final_newline = hunk.lines[-1][0] == "-" and hunk.final_newline is None
                hunk.is_at_end = True

    def _counted_length(self, old: int, new: int) -> int | None:
        """The length of the hunk's body, if its header's counts are right."""
        length = 0
        while old > 0 or new > 0 or self._peek(length).startswith("\\"):
            sign = self._peek(length)[:1] or " "
            if sign not in " -+\\" or self._at + length >= len(self._lines):
                return None
            old, new, length = old - (sign in " -"), new - (sign in " +"), length + 1
        after = length
        while self._at + after < len(self._lines) and not self._peek(after):
            after += 1
        goes_on = self._peek(after).startswith((" ", "-", "+")) and self._peek(after) != "-- "
        return length if old == new == 0 and (not goes_on or self._is_at_names(after)) else None

    def _loose_length(self, *, in_envelope: bool) -> int:
        """The length of the hunk's body, going by how its lines look."""
        length = ahead = 0
        while self._at + ahead < len(self._lines) and self._peek(ahead)[:1] in " -+\\":
            if not in_envelope and self._is_at_names(ahead):
                break
            ahead += 1
            length = ahead if self._peek(ahead - 1) else length
        return length

    def _is_at_names(self, ahead: int = 0) -> bool:
        return self._peek(ahead).startswith("--- ") and self._peek(ahead + 1).startswith("+++ ")

    def _names(self) -> tuple[str, str]:
        old, new = (_unquote(self._next()[4:].partition("\t")[0].strip()) for _ in range(2))
        return old, new

    @property
    def _has_more(self) -> bool:
        return self._at < len(self._lines)

    def _peek(self, ahead: int = 0) -> str:
        return self._lines[self._at + ahead] if self._at + ahead < len(self._lines) else ""

    def _next(self) -> str:
        self._at += 1
        return self._lines[self._at - 1]

    def _skip_empty_lines(self) -> None:
        while self._has_more and not self._peek():
            self._next()

    def _unexpected(self, at: int | None = None) -> PatchError:
        at = self._at if at is None else at
        return PatchError(
            f"line {at + 1} of the patch, {self._lines[at][:80]!r}, "
            "must start with a space, `-`, `+` or `@@`"
        )


def _plain_names(old: str, new: str) -> tuple[str | None, str | None]:
    """Only git's own headers rename a file. Here, `x.orig` and `x` both mean `x`."""
    if old == _NO_FILE:
        return None, new.removeprefix("b/")
    if new == _NO_FILE:
        return old.removeprefix("a/"), None
    name = _common_name(old, new) or new.removeprefix("b/")
    return name, name


def _git_name(both: str) -> str:
    """The name in `a/NAME b/NAME`, which may hold spaces. Empty if the two differ."""
    if quoted := re.fullmatch(f"({_QUOTED}) ({_QUOTED})", both):
        return _common_name(_unquote(quoted[1]), _unquote(quoted[2]))
    return _common_name(both[: len(both) // 2], both[len(both) // 2 + 1 :])


def _common_name(old: str, new: str) -> str:
    if old == new:
        return old
    old, new = old.partition("/")[2], new.partition("/")[2]
    return old if old == new else ""


def _unquote(name: str) -> str:
    """git writes an unusual name as a C string of its bytes."""
    if not re.fullmatch(r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"', name):
        return name
    return os.fsdecode(codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1"))
