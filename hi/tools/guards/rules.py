"""One `[permission]` rule, `tool` or `tool: pattern`, and what it matches."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from hi.errors import HiError, UsageError
from hi.workspace.globs import alternatives, matches_names
from hi.workspace.workspace import Workspace

READERS = frozenset(["read", "list", "glob", "grep", "diff"])
WRITERS = frozenset(["write", "edit", "multi_edit", "apply_patch"])

_OTHER_NAMES = {"read_file": "read", "write_file": "write"}
# A rule may name a tool that is not offered in this run.
_SOMETIMES_OFFERED = {*READERS, *WRITERS, "bash", "commit", "compress", "delegate", "skill"}


class Rule:
    def __init__(self, text: str, workspace: Workspace) -> None:
        self.text = text
        self._workspace = workspace
        tool, colon, pattern = (each.strip() for each in text.partition(":"))
        self.tool = _OTHER_NAMES.get(tool, tool)
        self.pattern = pattern
        if not re.fullmatch(r"[\w*-]+", tool) or (colon and not pattern) or "\0" in pattern:
            raise self._malformed('write "tool" or "tool: pattern", such as "bash: cargo *"')

    def validate(self, offered: Collection[str]) -> None:
        """Raises UsageError for a rule that could never match, and so would guard nothing."""
        # An MCP tool has `_` in its name, and is missing whenever its server is.
        if not (self.tool in {*offered, *_SOMETIMES_OFFERED} or re.search("[_*]", self.tool)):
            raise self._malformed(f"there is no tool named {self.tool}")
        try:
            if self.is_for(READERS | WRITERS):
                alternatives(self.pattern)
        except HiError as error:
            raise self._malformed(str(error)) from None
        if self.tool == "bash" and self.pattern and self._command_pattern is None:
            raise self._malformed("a pattern is for one command, with no `|`, `&&` or `;`")

    def is_for(self, tools: Collection[str]) -> bool:
        if "*" not in self.tool:
            return self.tool in tools
        return any(fnmatchcase(tool, self.tool) for tool in tools)

    def matches_text(self, text: str) -> bool:
        return _matches_stars(text, self.pattern)

    def matches_command(self, command: str) -> bool:
        """`make *` matches `make` too."""
        pattern = self._command_pattern or self.pattern
        return _matches_stars(command, pattern) or _matches_stars(f"{command} ", pattern)

    def matches_path(self, path: str, *, loosely: bool) -> bool:
        """A pattern that matches a folder matches all that is in it.

        A rule that forbids matches `loosely`: in either case, since some disks ignore it; outside
        the workspace too, if it is only a name; and by where the links in it lead.
        """
        patterns = self._loose_patterns if loosely else self._strict_patterns
        names = (path.casefold() if loosely else path).split("/")
        return any(matches_names(parts, names) for parts in patterns)

    @property
    def points_outside(self) -> bool:
        """Whether it is about some other place than the workspace."""
        root = self._workspace.root
        return all(not self._split(each)[0].is_relative_to(root) for each in self._alternatives)

    @cached_property
    def _alternatives(self) -> list[str]:
        home = self._workspace.env.get("HOME", "~")
        found = alternatives(self.pattern)
        return [re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: home, each) for each in found]

    @cached_property
    def _strict_patterns(self) -> list[list[str]]:
        patterns: list[list[str]] = []
        for each in self._alternatives:
            start, rest = self._split(each if _is_anchored(each) else f"**/{each}")
            # A link in the project, such as one that the model made, leads an allow rule nowhere.
            is_inside = start.is_relative_to(self._workspace.root)
            patterns.append(_parts(start if is_inside else _real(start), rest))
        return patterns

    @cached_property
    def _loose_patterns(self) -> list[list[str]]:
        patterns: list[list[str]] = []
        for each in self._alternatives:
            start, rest = self._split(each)
            patterns += (_parts(place, rest) for place in {start, _real(start)})
            if not _is_anchored(each):
                patterns.append(["**", each.rstrip("/"), "**"])
        return [[part.casefold() for part in parts] for parts in patterns]

    def _split(self, pattern: str) -> tuple[Path, list[str]]:
        """The path that a pattern starts with, and the names from its first wildcard on."""
        names = Path(pattern).parts
        fixed = list(takewhile(lambda name: not re.search(r"[*?[]", name), names))
        start = Path(os.path.normpath(self._workspace.root.joinpath(*fixed)))
        return start, list(names[len(fixed) :])

    @cached_property
    def _command_pattern(self) -> str | None:
        """Spelt as the commands are that it is compared with."""
        from hi.tools.guards import spellings

        return spellings.of_pattern(self.pattern)

    def _malformed(self, problem: str) -> UsageError:
        return UsageError(f'the [permission] rule "{self.text}" is malformed: {problem}')


def _is_anchored(pattern: str) -> bool:
    return "/" in pattern.rstrip("/") or pattern in (".", "..", "./", "../", "/")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _parts(start: Path, rest: list[str]) -> list[str]:
    escaped = re.sub(r"[*?[]", r"[\g<0>]", str(start).rstrip("/"))
    return [*escaped.split("/"), *rest, "**"]


def _matches_stars(text: str, pattern: str) -> bool:
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern))
