"""A command line as the texts that rules are compared with, one for each of its commands.

To be allowed, a command must match as it is written, since `PATH=. make` is not `make`. To be
denied, it is enough that any program which it would run matches.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hi.tools.guards import wrappers
from hi.tools.guards.rehearsal import DOWNLOADED, UNKNOWN, Run
from hi.tools.guards.syntax import Command, Expansion, parse, spelling


class Written(NamedTuple):
    text: str
    writes_file: bool
    is_plain: bool


def as_written(line: str) -> list[Written]:
    return [each for each in map(_written, parse(line)) if each.text or not each.is_plain]


def as_run(run: Run) -> list[str]:
    """Also without the program's folder, and without git's own options."""
    argvs = [run.argv, [run.program, *run.argv[1:]]]
    if subcommand := wrappers.git_subcommand(run.argv):
        argvs.append(["git", *subcommand])
    return [_joined(argv) for argv in argvs if run.argv]


def is_unknown(run: Run) -> bool:
    """Whether only running it would tell which program it is."""
    return UNKNOWN in run.program or DOWNLOADED in run.program


def of_pattern(pattern: str) -> str | None:
    """None if it is not one command."""
    commands = [command for command in parse(pattern) if not command.place.subshells]
    return _written(commands[0]).text if len(commands) == 1 else None


def _written(command: Command) -> Written:
    words = [*command.assignments, *command.words]
    files = [spelling(each.target) for each in command.redirects if each.writes]
    files = [name for name in files if name != "/dev/null"]
    text = " ".join([_joined(map(spelling, words)), *(f"> {_joined([name])}" for name in files)])
    parts = [part for word in [*words, *(r.target for r in command.redirects)] for part in word]
    is_plain = all(part.is_plain for part in parts if isinstance(part, Expansion))
    return Written(text.strip(), bool(files), is_plain)


def _joined(words: Iterable[str]) -> str:
    """One word that holds a space must not pass for two."""
    return " ".join(f"'{word}'" if re.search(r"\s", word) else word for word in words)
