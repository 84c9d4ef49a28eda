"""Patterns for paths: `*`, `?` and `[a-z]` within a name, `**` across folders, and `{a,b}`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from hi.errors import HiError

_MOST_ALTERNATIVES = 256


class Glob:
    """A pattern with no slash matches a name at any depth."""

    def __init__(self, pattern: str) -> None:
        self._alternatives = [
            each.removeprefix("./").split("/") if "/" in each else ["**", each]
            for each in alternatives(pattern)
        ]

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return any(matches_names(parts, names) for parts in self._alternatives)


def alternatives(pattern: str) -> list[str]:
    """`pattern` with its braces multiplied out."""
    done: list[str] = []
    waiting = [pattern]
    while waiting:
        each = waiting.pop()
        if braces := re.search(r"\{([^{},]*,[^{}]*)\}", each):
            before, after = each[: braces.start()], each[braces.end() :]
            waiting += (before + choice + after for choice in braces[1].split(","))
        else:
            done.append(each)
        if len(done) + len(waiting) > _MOST_ALTERNATIVES:
            raise HiError(f"the pattern has over {_MOST_ALTERNATIVES} alternatives")
    return done


def matches_names(parts: Sequence[str], names: Sequence[str]) -> bool:
    """Follows every way to match at once, since a regular expression could backtrack for ever."""
    used = [0]
    for part in parts:
        if part == "**":
            used = list(range(used[0], len(names) + 1))
        else:
            used = [n + 1 for n in used if n < len(names) and fnmatchcase(names[n], part)]
        if not used:
            return False
    return used[-1] == len(names)
