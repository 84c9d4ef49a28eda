"""Searches files for a regular expression, within a time limit.

Python's `re` decides what matches, so the results do not depend on what is installed. Where there
is `rg`, it first rules out the files that hold no match, which is nearly all of the work.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence

import trio

from hi.errors import HiError
from hi.workspace import matcher
from hi.workspace.shell import Shell

_SECONDS = 20
# Well under macOS's limit on a command line.
_BATCH_BYTES = 200_000
_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
# What both accept, but read differently: sets within sets, \<, {,n}, x++, and a CR.
_DIALECT = re.compile(r"\[[^]]*(\[|&&|--|~~)|\\[<>Arx]|\{,|[*+?}]\+|\\b\{")
_RG = ("--no-config", "--files-with-matches", "--null", "--text", "--crlf", "--encoding=utf-8")


async def search(
    shell: Shell, pattern: str, names: Sequence[str], *, context: int, limit: int
) -> list[str]:
    """Up to `limit` matching lines, in the order of `names`, then a note if there may be more."""
    pattern = re.sub(r"\[:(\w+):\]", lambda name: _POSIX_CLASSES.get(name[1], name[0]), pattern)
    deadline = trio.current_time() + _SECONDS
    if len(names) > 1 and shell.which("rg") and not _DIALECT.search(pattern):
        names = await _narrowed(shell, pattern, names, deadline)
    request = {"pattern": pattern, "names": names, "context": context, "limit": limit}
    done = await shell.capture(
        [sys.executable, "-I", "-S", "-W", "ignore", matcher.__file__],
        timeout=max(deadline - trio.current_time(), 1),
        stdin=json.dumps(request).encode(),
    )
    rows = done.stdout.decode(errors="replace").split("\n")[:-1]
    match done.status:
        case 0:
            return rows
        case matcher.MORE_MATCHES:
            return [*rows, f"[matches after the first {limit} are left out; narrow the search]"]
        case matcher.BAD_PATTERN:
            raise HiError(f"the pattern is not a valid regular expression: {done.stderr}")
        case None:
            stopped = f"stopped after {_SECONDS} s; use a simpler pattern or a smaller folder"
            raise HiError("\n".join([stopped, *rows]))
    raise HiError(f"the search failed: {done.stderr}")


async def _narrowed(
    shell: Shell, pattern: str, names: Sequence[str], deadline: float
) -> Sequence[str]:
    """The files in which rg finds a match; or all, if it fails, as it does on a look-ahead."""
    found: set[str] = set()
    for batch in _batches(names):
        # Even after `--`, a file named `-` would mean stdin.
        paths = [os.path.join(".", name) for name in batch]  # noqa: PTH118 (pathlib drops the dot)
        done = await shell.capture(
            ["rg", *_RG, f"--regexp={pattern}", "--", *paths],
            timeout=max(deadline - trio.current_time(), 0),
        )
        if done.status not in (0, 1):
            return names
        found.update(name.removeprefix("./") for name in done.names)
    return [name for name in names if name in found]


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for number, name in enumerate(names):
        size += len(os.fsencode(name)) + 12  # with its `./`, its NUL and its pointer
        if size > _BATCH_BYTES:
            yield names[start : number + 1]
            start, size = number + 1, 0
    if start < len(names):
        yield names[start:]
