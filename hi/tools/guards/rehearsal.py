"""Works out which programs a command line would run, and with what, without running any.

It follows variables, `cd`, pipes, wrappers and nested shells as far as the text tells. A value
that only running would tell is a mark, which travels on as any other text would.
"""

import os
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hi.tools.guards import wrappers
from hi.tools.guards.syntax import DEEPEST, Command, Expansion, Word, parse
from hi.tools.tool import ToolError

UNKNOWN = "\ue000"
DOWNLOADED = "\ue001"

# Not a variable's name. It holds the value of all that are unset, which a sourced file may set.
_UNSET = " unset"
_DOWNLOADERS = {"curl", "wget", "fetch", "http", "https"}
_DECLARERS = {"export", "local", "declare", "readonly", "typeset"}
_READERS = {"for", "select", "read", "mapfile", "readarray", "getopts"}
# Together these bound the work on `x=$x$x; x=$x$x; ...` and its like.
_LONGEST_VALUE = 4096
_MOST_CHARS = 8 << 20

_Variables = ChainMap[str, str]


class Run(NamedTuple):
    argv: list[str]
    stdin: str
    written: list[str]
    """The files that its output is redirected to."""
    folder: str
    command: Command

    @property
    def program(self) -> str:
        return wrappers.program_of(self.argv)


def rehearse(text: str, folder: Path, env: Mapping[str, str]) -> list[Run]:
    """A wrapper and the program that it runs are both listed."""
    if "\0" in text:
        raise ToolError("cannot start the command: it holds a NUL character")
    rehearsal = _Rehearsal()
    rehearsal.script(text, ChainMap({"PWD": str(folder)}, dict(env)), "", 0)
    return rehearsal.runs


class _Rehearsal:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._outputs: dict[Command, str] = {}
        self._chars = 0

    def script(self, text: str, variables: _Variables, stdin: str, depth: int) -> str:
        """Returns what the script prints, as do the two methods below."""
        scopes: dict[tuple[int, ...], _Variables] = {(): variables}
        commands = parse(text)
        for command in commands:
            subshells = command.place.subshells
            for length in range(1, len(subshells) + 1):
                if subshells[:length] not in scopes:
                    scopes[subshells[:length]] = scopes[subshells[: length - 1]].new_child()
            self._outputs[command] = self._command(command, scopes[subshells], stdin, depth)
        return self._printed_by(commands)

    def _command(self, command: Command, variables: _Variables, stdin: str, depth: int) -> str:
        argv = [field for word in command.words for field in self._fields(word, variables)]
        # An assignment before a program is for that program alone.
        own = variables.new_child() if argv and command.assignments else variables
        for word in command.assignments:
            _assign(self._value(word, own), own)
        if command.place.piped_from:
            stdin = self._printed_by(command.place.piped_from)
        written = []
        for redirect in command.redirects:
            target = self._value(redirect.target, variables)
            if redirect.writes:
                written.append(target)
            elif redirect.operator.startswith("<"):
                stdin = target if "<<" in redirect.operator else _mark_for(target)
        return self._run(Run(argv, stdin, written, variables["PWD"], command), own, depth)

    def _run(self, run: Run, variables: _Variables, depth: int) -> str:
        if depth > DEEPEST:
            raise ToolError("the command is nested too deeply to be checked; make it simpler")
        self._count(" ".join([*run.argv, run.stdin]))
        self.runs.append(run)
        _take_effect(run, variables)
        if inner := wrappers.commands_run_by(run.argv, run.stdin):
            runs = (run._replace(argv=argv, written=[]) for argv in inner)
            return "".join(self._run(each, variables, depth + 1) for each in runs)
        if script := wrappers.script_run_by(run.argv, run.stdin):
            if run.program in wrappers.SHELLS:
                variables = variables.new_child()
            return self.script(
                script, variables, "" if script == run.stdin else run.stdin, depth + 1
            )
        return _output(run)

    def _fields(self, word: Word, variables: _Variables) -> list[str]:
        """What an unquoted expansion holds is split at its spaces."""
        pieces = []
        for part in word:
            value = self._value((part,), variables)
            is_split = isinstance(part, Expansion) and not part.is_quoted
            pieces.append(re.sub(r"\s+", "\0", value) if is_split else value)
        fields = [field for field in "".join(pieces).split("\0") if field]
        return fields or [""] * any(isinstance(p, str) or p.is_quoted for p in word)

    def _value(self, word: Word, variables: _Variables) -> str:
        parts = (p if isinstance(p, str) else self._expanded(p, variables) for p in word)
        return "".join(map(self._count, parts))

    def _expanded(self, expansion: Expansion, variables: _Variables) -> str:
        name, printed = expansion.variable, self._printed_by(expansion.commands)
        if expansion.is_plain and not name:
            is_file = expansion.source.startswith(("<", ">"))
            return _mark_for(printed) if is_file else printed.strip()
        if expansion.is_plain and name.isidentifier():
            return variables.get(name, variables.get(_UNSET, ""))
        has_default = re.match(rf"\$\{{{re.escape(name)}:?[-=?]", expansion.source)
        return (has_default and variables.get(name)) or _mark_for(printed)

    def _printed_by(self, commands: Iterable[Command]) -> str:
        """Not by those among them that print into a pipe, or into another's words."""
        unheard: set[Command] = set()
        heard = []
        for command in reversed(tuple(commands)):
            if command not in unheard:
                heard.append(self._outputs.get(command, UNKNOWN))
            unheard.update(command.place.piped_from)
            for word in (*command.assignments, *command.words):
                unheard.update(*(p.commands for p in word if isinstance(p, Expansion)))
        return self._count("".join(reversed(heard)))

    def _count(self, text: str) -> str:
        self._chars += len(text) + 10
        if self._chars > _MOST_CHARS:
            raise ToolError("the command is too long to be checked; make it simpler")
        return text


def _take_effect(run: Run, variables: _Variables) -> None:
    operands = wrappers.split_options(run.argv[1:])[1]
    if run.program in ("cd", "pushd"):
        target = operands[0] if operands else variables.get("HOME", UNKNOWN)
        target = UNKNOWN if "-" in run.argv else target
        variables["PWD"] = os.path.normpath(Path(run.folder, target))[:_LONGEST_VALUE]
    elif run.program == "popd":
        variables["PWD"] = UNKNOWN
    elif run.argv[:1] in (["source"], ["."]):
        variables[_UNSET] = UNKNOWN
    elif run.program in _DECLARERS:
        for operand in operands:
            _assign(operand, variables)
    elif run.program in _READERS:
        for name in operands[:1] if run.program == "for" else operands:
            variables[name] = _mark_for(run.stdin)


def _assign(assignment: str, variables: _Variables) -> None:
    name, equals, value = assignment.partition("=")
    if equals:
        is_known = name.isidentifier() and len(value) <= _LONGEST_VALUE
        variables[re.split(r"\W", name)[0]] = value if is_known else _mark_for(value)


def _output(run: Run) -> str:
    operands = wrappers.split_options(run.argv[1:])[1]
    match run.program:
        case "" | "cd":
            return ""
        case program if program in _DOWNLOADERS:
            return DOWNLOADED
        case "echo" | "printf" | "which":
            is_format = run.program == "printf" and len(operands) > 1
            return " ".join(operands[is_format:]).replace("\\n", "\n") + "\n"
        case "pwd":
            return run.folder
        case "cat" if not operands:
            return run.stdin
    return _mark_for("".join([run.stdin, *operands]))


def _mark_for(source: str) -> str:
    """The mark for text that is made from `source` in some way."""
    return DOWNLOADED if DOWNLOADED in source else UNKNOWN
