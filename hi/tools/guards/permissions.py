"""Judges a call by what it reaches: go ahead, ask the user first, or refuse with a reason.

Deny rules come first, then ask rules, then allow rules. The shell's parser is imported only when
a command comes up, to keep it off the way to the first request.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from hi.config.schema import PermissionSettings
from hi.tools.guards.rules import READERS, WRITERS, Rule
from hi.tools.tool import Reach
from hi.workspace.workspace import Workspace


class Verdict(IntEnum):
    GO = 0
    ASK = 1
    REFUSE = 2


class Ruling(NamedTuple):
    verdict: Verdict
    reason: str = ""


_GO = Ruling(Verdict.GO)


class Permissions:
    def __init__(self, workspace: Workspace, settings: PermissionSettings) -> None:
        self._workspace = workspace
        self._always_ask = settings.always_ask
        self._allow = [Rule(text, workspace) for text in settings.allow]
        self._restrictions = [
            *((Verdict.REFUSE, Rule(text, workspace)) for text in settings.deny),
            *((Verdict.ASK, Rule(text, workspace)) for text in settings.ask),
        ]

    def validate(self, offered: Collection[str]) -> None:
        for rule in (*self._allow, *(rule for _, rule in self._restrictions)):
            rule.validate(offered)

    def judge(self, tool: str, reach: Reach) -> Ruling:
        rulings = self._on_tool(tool)
        rulings += (self._on_reading(tool, name) for name in reach.reads)
        rulings += (self._on_writing(tool, name) for name in reach.writes)
        if reach.command is not None:
            rulings += self._on_command(tool, reach.command)
        if reach.subject is not None:
            rulings.append(self._on_subject(tool, reach.subject, reach.is_harmless))
        return _strictest(rulings)

    def readable(self, tool: str, asked: str, names: Iterable[str]) -> list[str]:
        """Those of `names`, which a call for the path `asked` came upon, that it may show."""
        rules = (*self._allow, *(rule for _, rule in self._restrictions))
        if not any(rule.is_for(READERS) for rule in rules):
            return list(names)
        # If the user was asked about the path, they have agreed to all that is under it.
        agreed = min(self._on_reading(tool, asked).verdict, Verdict.ASK)
        return [name for name in names if self._on_reading(tool, name).verdict <= agreed]

    def _on_reading(self, tool: str, name: str) -> Ruling:
        path = self._workspace.resolve(name)
        if path in self._workspace.overflow:
            return _GO
        if restriction := self._restriction(name, path, READERS):
            return restriction
        # A folder may hold files that are allowed. They are judged when they are come upon.
        if self._is_open(READERS) or os.path.isdir(path):  # noqa: PTH112 (pathlib's may raise)
            return _GO
        return (
            _GO if self._allowing(tool, READERS, path) else self._unmatched(tool, f"reading {name}")
        )

    def _on_writing(self, tool: str, name: str) -> Ruling:
        path = self._workspace.resolve(name)
        allowing = self._allowing(tool, WRITERS, path)
        if bar := self._bar_to_writing(name, path, allowing):
            return Ruling(Verdict.REFUSE, f"{bar}, where undo does not reach")
        # A change shows the text around it, so what may not be read may not be changed.
        if restriction := self._restriction(name, path, READERS | WRITERS):
            return restriction
        if allowing or (self._is_open(WRITERS) and not self._always_ask):
            return _GO
        return self._unmatched(tool, f"changing {name}")

    def _bar_to_writing(self, name: str, path: Path, allowing: Sequence[Rule]) -> str | None:
        """Only a rule that names such a place opens it. One like `write: *` does not."""
        workspace = self._workspace
        bases = [base for base in (workspace.root, workspace.temp) if path.is_relative_to(base)]
        if not (bases or any(rule.points_outside for rule in allowing)):
            return f"{path} is outside the workspace and the temp folder"
        own_git = workspace.resolve(".git")
        parts = (path.relative_to(bases[0]) if bases else path).parts
        is_gits = ".git" in map(str.casefold, parts) or path.is_relative_to(own_git)
        if is_gits and not any(".git" in rule.pattern.split("/") for rule in allowing):
            return f"{name} is inside .git"
        return None

    def _on_command(self, tool: str, line: str) -> Iterator[Ruling]:
        from hi.tools.guards import denylist, spellings
        from hi.tools.guards.rehearsal import rehearse

        workspace = self._workspace
        runs = rehearse(line, workspace.root, workspace.shell.env)
        if workspace.env.get("HI_ALLOW_DANGEROUS", "").lower() not in ("1", "true", "yes"):
            home = workspace.resolve(workspace.env.get("HOME") or "~")
            folders = denylist.Folders(workspace.root, home, workspace.temp)
            if danger := denylist.danger_in(runs, folders):
                yield Ruling(Verdict.REFUSE, danger)

        tools, written = {tool, "bash"}, spellings.as_written(line)
        restrictions = [(v, r) for v, r in self._restrictions if r.pattern and r.is_for(tools)]
        texts = [each.text for each in written]
        if restrictions:
            texts += (text for run in runs for text in spellings.as_run(run))
        for verdict, rule in restrictions:
            if any(map(rule.matches_command, texts)):
                yield _by(verdict, rule)
            elif any(map(spellings.is_unknown, runs)):
                yield Ruling(verdict, f'the rule "{rule.text}" needs each program named in full')

        allowing = [rule for rule in self._allow if rule.is_for(tools if rule.pattern else [tool])]
        if not (self._allow or self._always_ask) or any(r.pattern in ("", "*") for r in allowing):
            return
        # What an ask rule matches is for the user to allow.
        covering = [*allowing, *(rule for verdict, rule in restrictions if verdict is Verdict.ASK)]
        for text, writes_file, is_plain in written:
            fit = (
                rule for rule in covering if is_plain and (">" in rule.pattern or not writes_file)
            )
            if not any(rule.matches_command(text) for rule in fit):
                yield self._unmatched(tool, f"`{text[:200]}`")

    def _on_subject(self, tool: str, subject: str, is_harmless: bool) -> Ruling:
        def matches(rule: Rule) -> bool:
            return rule.is_for([tool]) and (not rule.pattern or rule.matches_text(subject))

        if restrictions := [_by(v, rule) for v, rule in self._restrictions if matches(rule)]:
            return _strictest(restrictions)
        if is_harmless or not (self._allow or self._always_ask) or any(map(matches, self._allow)):
            return _GO
        return self._unmatched(tool, tool)

    def _restriction(self, name: str, real: Path, tools: Collection[str]) -> Ruling | None:
        """By the path's own spelling, and by where it leads."""
        paths = {os.path.normpath(self._workspace.root / name), str(real)}
        for verdict, rule in self._restrictions:
            is_about_paths = rule.pattern and rule.is_for(tools)
            if is_about_paths and any(rule.matches_path(path, loosely=True) for path in paths):
                return _by(verdict, rule)
        return None

    def _allowing(self, tool: str, family: Collection[str], path: Path) -> list[Rule]:
        return [
            rule
            for rule in self._allow
            if rule.is_for(family if rule.pattern else [tool])
            and (not rule.pattern or rule.matches_path(str(path), loosely=False))
        ]

    def _is_open(self, family: Collection[str]) -> bool:
        """Whether no allow rule narrows what these tools may do in the workspace."""
        return not any(rule.is_for(family) and not rule.points_outside for rule in self._allow)

    def _on_tool(self, tool: str) -> list[Ruling]:
        return [_by(v, r) for v, r in self._restrictions if r.is_for([tool]) and not r.pattern]

    def _unmatched(self, tool: str, what: str) -> Ruling:
        if rulings := self._on_tool(tool):
            return rulings[0]
        if self._always_ask:
            return Ruling(Verdict.ASK, "--ask is on")
        rules = ", ".join(f'"{rule.text}"' for rule in self._allow)
        return Ruling(Verdict.REFUSE, f"no rule allows {what}; the allow rules are {rules}")


def _by(verdict: Verdict, rule: Rule) -> Ruling:
    kind = "ask" if verdict is Verdict.ASK else "deny"
    return Ruling(verdict, f'the {kind} rule "{rule.text}" matches')


def _strictest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=lambda ruling: ruling.verdict, default=_GO)
