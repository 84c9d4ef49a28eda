"""Follows a check's command to the Makefiles, npm scripts and shell scripts that do its work.

It reads them as they were before the turn, and by their words: nothing is run or expanded.
"""

import posixpath
import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from hi.workspace.originals.settings import npm_scripts
from hi.workspace.runners import names_a_runner

MAKEFILE = re.compile(r"(^|/)((GNUm|[Mm])akefile|[^/]*\.mk)$")

_WORD = re.compile(r"[\w./:+-]+")
_MAKE = re.compile(r"\bg?make\b")
_NPM = re.compile(r"\b(npm|pnpm|yarn|bun)\b|\bnode --run\b")
_TASK_RUNNERS = {"just": ("justfile", "Justfile"), "rake": ("Rakefile",), "task": ("Taskfile.yml",)}
_CHECKING_NAME = re.compile(r"(^|[/_:.-])((pre|post)?tests?|check|verify|validate|ci|lint)\b")
_COMPARISON = re.compile(r"(?:^|[\s;&|(@])(?:diff|cmp) ([^\n;&|]*)")
_SCRIPT = re.compile(r"(^|/)[^./]+$|\.(sh|bash|py|[cm]?[jt]s|rb|pl)$")
_QUIETED = re.compile(r"(?<!2)>|\bchronic\b|=\$\(")
_RULE = re.compile(r"^([^\s#:=][^\n#:=]*):(?!=).*\n?(?:\t.*\n?)*", re.MULTILINE)
_SHELL = re.compile(r"#!.*\b(ba|da|z)?sh\b")


@dataclass
class Harness:
    command: str
    scripts: str = ""
    """The text of all that the command was found to run."""
    files: set[str] = field(default_factory=set)
    """Scripts that run or judge the tests, and the files that they compare output with."""
    npm_scripts: set[str] = field(default_factory=set)

    @property
    def text(self) -> str:
        return self.command + self.scripts

    @property
    def scripts_in_use(self) -> str:
        """Without the rules of a Makefile that nothing leads to, such as `install`."""
        if not self.uses_make:
            return self.scripts
        rules = [rule for rule in _RULE.finditer(self.scripts) if not rule[1].startswith(".PHONY")]
        used = _RULE.sub("", self.scripts)
        if rules and re.search(r"\bg?make( -\S+)* *($|[;&|])", self.command):
            used += rules.pop(0)[0]
        while True:
            words = set(f"{self.command} {used}".replace(";", " ").split())
            if not (reached := [rule for rule in rules if words & set(rule[1].split())]):
                return used
            used += "".join(rule[0] for rule in reached)
            rules = [rule for rule in rules if rule not in reached]

    @property
    def uses_make(self) -> bool:
        return bool(_MAKE.search(self.text))

    @property
    def runs_an_old_target(self) -> bool:
        """False if the command asks make only for targets that the turn was to write."""
        asked = re.fullmatch(r"g?make((?: \w[\w-]*)+)", self.command)
        if not asked:
            return self.uses_make
        patterns = re.findall(r"[\w*.-]+", self.scripts.replace("*", " ").replace("%", "*"))
        return any(fnmatchcase(name, each) for name in asked[1].split() for each in patterns)

    @property
    def uses_npm(self) -> bool:
        return bool(_NPM.search(self.text))

    @property
    def shows_a_runner(self) -> bool:
        """Whether a known runner's summary is to be expected, and not only when it fails."""
        return any(
            names_a_runner(line) and not _QUIETED.search(line) for line in self.text.split("\n")
        )

    def mentions(self, path: str) -> bool:
        """By its name, or as the module that it is."""
        name = posixpath.basename(path)
        module = re.escape(name.removesuffix(".py"))
        return bool(re.search(rf"(?<![\w-]){module}(?![\w/-])", self.text))


async def follow(
    command: str, paths: Collection[str], read: Callable[[str], Awaitable[str]]
) -> Harness:
    """`paths` are the files that there were, and `read` gives the text that one had."""
    harness = Harness(command)
    seen: set[str] = set()
    while fresh := _named_files(harness, paths) - seen:
        seen |= fresh
        for path in sorted(fresh):
            if path == "package.json":
                _follow_npm(harness, npm_scripts(await read(path)))
            elif MAKEFILE.search(path):
                harness.scripts += f"\n{await read(path)}"
            elif _is_task_file(path) or (_SCRIPT.search(path) and _judges(path, await read(path))):
                harness.files.add(path)
                harness.scripts += f"\n{await read(path)}"
    # With no pipe or redirection, as in `diff out want`, one of the two is the work itself.
    if re.search(r"[|>]|<\(", harness.text):
        harness.files |= _paths_in(" ".join(_COMPARISON.findall(harness.text)), paths)
    return harness


def _named_files(harness: Harness, paths: Collection[str]) -> set[str]:
    implied = ["package.json"] if harness.uses_npm else []
    if harness.uses_make:
        implied += ["GNUmakefile", "makefile", "Makefile"]
    for program, names in _TASK_RUNNERS.items():
        if harness.text.startswith(program):
            implied += names
    return _paths_in(" ".join([harness.text, *implied]), paths)


def _paths_in(text: str, paths: Collection[str]) -> set[str]:
    """A word may be relative to a folder that the text goes to, so it is matched from its end."""
    words = {posixpath.normpath(word).lstrip("/") for word in _WORD.findall(text)}
    words = {word.replace("../", "") for word in words}
    folders = {"", *(f"{word}/" for word in words)}
    found = set()
    for path in paths:
        folder, slash, name = path.rpartition("/")
        if path in words or (name in words and folder + slash in folders):
            found.add(path)
    return found


def _follow_npm(harness: Harness, scripts: dict[str, str]) -> None:
    """A script that only builds or starts the program is the project's, not the runner's."""
    reached: set[str] = set()
    named_by_user = set(_WORD.findall(harness.text))
    while True:
        words = set(_WORD.findall(harness.text))
        names = {f"{hook}{word}" for word in words for hook in ("", "pre", "post")}
        if not (fresh := (names & scripts.keys()) - reached):
            break
        reached |= fresh
        harness.scripts += "".join(f"\n{scripts[name]}" for name in sorted(fresh))
    harness.npm_scripts = {
        name
        for name in reached
        if name in named_by_user or _CHECKING_NAME.search(name) or names_a_runner(scripts[name])
    }


def _is_task_file(path: str) -> bool:
    return any(path in names for names in _TASK_RUNNERS.values())


def _judges(path: str, text: str) -> bool:
    """Whether a script that the check runs is part of it, and not the program under test."""
    if path.endswith((".sh", ".bash")) or _SHELL.match(text):
        runs_tests = names_a_runner(text) or _MAKE.search(text) or _NPM.search(text)
        return bool(runs_tests or _COMPARISON.search(text) or _CHECKING_NAME.search(path))
    return bool(_CHECKING_NAME.search(path) or re.search(r"\bpytest\.main\(|TestLoader\b", text))
