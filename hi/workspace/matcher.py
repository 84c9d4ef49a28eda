"""Prints the lines of files that match a pattern, as `grep -n` does.

It is a program of its own because `re` can backtrack for years, and holds the GIL meanwhile: only
a process can be stopped. It imports nothing of hi's, so it starts in a few milliseconds.
"""

import io
import json
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

BAD_PATTERN = 2
MORE_MATCHES = 3

_SHOWN_CHARS = 300
# A longer line is searched in pieces, so that memory stays flat.
_PIECE_CHARS = 16 << 20


def _numbered_lines(name: str) -> Iterator[tuple[int, str]]:
    """None for a binary file, or one that cannot be read."""
    with suppress(OSError), open(name, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
        if b"\0" in file.peek():
            return
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="\n")
        number = 1
        while piece := text.readline(_PIECE_CHARS):
            yield number, piece.removesuffix("\n").removesuffix("\r")
            number += piece.endswith("\n")


def _excerpt(line: str, around: int = 0) -> str:
    if len(line) <= _SHOWN_CHARS:
        return line
    start = max(around - _SHOWN_CHARS // 3, 0)
    part = line[start : start + _SHOWN_CHARS]
    return f"{part} [from column={start + 1} of {len(line):,}; the rest is left out]"


def _rows(name: str, pattern: re.Pattern[str], context: int) -> Iterator[tuple[bool, str]]:
    """Each row to print, and whether it is a match."""
    before: deque[tuple[int, str]] = deque(maxlen=context)
    owed = 0
    for number, line in _numbered_lines(name):
        if match := pattern.search(line):
            yield from ((False, f"{name}-{at}-{text}") for at, text in before)
            yield True, f"{name}:{number}:{_excerpt(line, match.start())}"
            before.clear()
            owed = context
        elif owed:
            yield False, f"{name}-{number}-{_excerpt(line)}"
            owed -= 1
        elif context:
            before.append((number, _excerpt(line)))


def main(pattern: str, names: list[str], context: int, limit: int) -> int:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        print(error, file=sys.stderr)
        return BAD_PATTERN
    for name in names:
        for is_match, row in _rows(name, compiled, context):
            if (limit := limit - is_match) < 0:
                return MORE_MATCHES
            # Flushed, so that what was found outlasts a timeout.
            sys.stdout.buffer.write(f"{row}\n".encode(errors="replace"))
            sys.stdout.buffer.flush()
    return 0


if __name__ == "__main__":
    sys.exit(main(**json.load(sys.stdin)))
