"""Chooses the files that a small model is shown, and those among them that it may rewrite.

Output can only point to the project's own files: never to ignored ones, nor outside the folder.
Secrets are never attached, and tests and runner settings are never editable.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from hi.agent.intent import Intent
from hi.agent.lean import clues
from hi.agent.lean.code import definitions
from hi.agent.lean.guess import Guess
from hi.errors import UsageError
from hi.workspace import edits, files, roles
from hi.workspace.workspace import Workspace

# Each further file costs time, and is one more for a small model to confuse with the others.
_MOST_EDITABLE = 3
_MOST_FIXED = 2
_MOST_FOLLOWED = 40
# A file to change must fit in the window twice, in the prompt and in the reply, with room to grow.
REPLY_GROWTH = 1.5

_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|rs|go|[ch](pp)?|cc|cs|java|kt|rb|php|lua|pl|swift|sh)$")
_TEST_AFFIX = re.compile(r"^test[_-]|[._-](tests?|spec)$")
_DOCUMENTS = (".md", ".rst", ".txt")


@dataclass(frozen=True)
class Attachment:
    name: str
    """The real path, relative to the root."""
    data: bytes | None
    """None for a file that is yet to be made."""
    is_editable: bool = False

    @cached_property
    def text(self) -> str:
        return edits.as_shown(self.data or b"")

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def is_code(self) -> bool:
        return _CODE.search(self.name) is not None


class Finder:
    """Follows clues through `listed`, the project's own files."""

    def __init__(self, workspace: Workspace, listed: Sequence[str], check_command: str) -> None:
        self._workspace = workspace
        self._by_basename: dict[str, list[str]] = {}
        for name in sorted(listed, key=len):
            self._by_basename.setdefault(posixpath.basename(name), []).append(name)
        self._listed = set(listed)
        self._run_by_check = self._pointed_to(clues.paths_in(check_command))
        self._under_test: list[Attachment] = []

    def choose(self, task: str, output: str, intent: Intent, budget: int) -> list[Attachment]:
        """The files that `task` and `output` point to, best first, in `budget` characters.

        Raises UsageError if the file that matters most cannot be used.
        """
        named = list(self._named_by(task, intent))
        # The last frame of a traceback is the nearest to the fault.
        pointed = self._pointed_to(clues.paths_in(output)[::-1])
        found = clues.unique([*named, *pointed, *(self._run_by_check if output else [])])
        if intent is Intent.CHANGE and not found and clues.wants_code_changed(task):
            found = self._spoken_of(task)
        self._under_test = self._with_imports([file for file in found if roles.is_test(file.name)])

        editable = [file for file in named if self._may_edit(file, intent)]
        if intent is Intent.CHANGE and not any(file.is_code for file in editable):
            if suspects := self._suspects(found, f"{task}\n{output}", bool(output)):
                # In "implement what README.md describes", the document is only material.
                editable = suspects + [file for file in editable if file.suffix not in _DOCUMENTS]
            elif not editable and not re.search(r"(?i)\b(pass|green)", task):
                # As in --verify "python main.py" "fix main.py", where nothing else is to be had.
                # A file that is to be made to pass, though, is the test.
                editable = [file for file in named if not _is_judge(file)]
        fixed = [file for file in found if file not in editable and file.data is not None]
        fixed = [file for file in fixed if file in named or not roles.is_runner_setting(file.name)]
        if not any(roles.is_test(file.name) for file in fixed):
            fixed += self._tests_of(editable[:_MOST_EDITABLE])
        return _within(budget, editable[:_MOST_EDITABLE], fixed, named)

    def _spoken_of(self, task: str) -> list[Attachment]:
        """The code that `task` seems to mean, and its tests."""
        guess = Guess(task)
        read = self._pointed_to(guess.worth_reading(list(filter(_CODE.search, self._listed))))
        names = guess.best_of({f.name: f.text for f in read if self._may_edit(f, Intent.CHANGE)})
        best = [file for file in read if file.name in names]
        return [*best, *self._tests_of(best)]

    def _tests_of(self, sources: list[Attachment]) -> list[Attachment]:
        """The tests that are named after `sources`, or else those of a few that import them."""
        sources = [file for file in sources if file.is_code]
        stems = {PurePosixPath(file.name).stem for file in sources}
        tests = sorted(filter(roles.is_test_code, self._listed)) if sources else []
        if namesakes := [t for t in tests if _TEST_AFFIX.sub("", PurePosixPath(t).stem) in stems]:
            return self._pointed_to(namesakes[:_MOST_FIXED])
        few = self._pointed_to(tests) if len(tests) <= _MOST_FOLLOWED else []
        return [test for test in few if set(sources) & set(self._with_imports([test]))]

    def _may_edit(self, file: Attachment, intent: Intent) -> bool:
        if roles.is_test(file.name) or roles.is_runner_setting(file.name):
            return False
        # These look like judges, but what a test imports is what it judges.
        if (_is_judge(file) or file in self._run_by_check) and file not in self._under_test:
            return False
        return intent is Intent.CHANGE or (intent is Intent.CREATE and file.data is None)

    def _suspects(self, found: list[Attachment], words: str, is_failing: bool) -> list[Attachment]:
        """The code that `found` is or leads to. What defines a name in `words` comes first."""

        def editable_code(among: Iterable[Attachment]) -> list[Attachment]:
            return [file for file in among if file.is_code and self._may_edit(file, Intent.CHANGE)]

        suspects = editable_code(self._with_imports(found))
        if not suspects and is_failing:
            code = sorted(filter(_CODE.search, self._listed))
            if len(code) <= _MOST_FOLLOWED:
                suspects = editable_code(self._pointed_to(code))

        mentioned = clues.words_in(words)
        suspects = [file for file in suspects if not _only_passes_on(file)] or suspects
        suspects.sort(key=lambda file: not definitions(file.text) & mentioned)
        if suspects and definitions(suspects[0].text) & mentioned:
            # The tests' other imports are beside the point, unlike what this file builds on.
            near = [*found, *self._with_imports(suspects[:1])]
            return [f for f in suspects if f in near or definitions(f.text) & mentioned]
        return suspects

    def _with_imports(self, start: Sequence[Attachment]) -> list[Attachment]:
        reached = list(start)
        for file in reached:
            if file.is_code and len(reached) < _MOST_FOLLOWED:
                paths = clues.unique(clues.imported_paths(file.name, file.text))
                imported = self._pointed_to(paths, near=posixpath.dirname(file.name))
                reached += [each for each in imported if each not in reached]
        return reached

    def _named_by(self, task: str, intent: Intent) -> Iterator[Attachment]:
        """The files that the user's own words name. These may be ignored ones, or new."""
        for path in clues.paths_in(task):
            name = self._inside(path)
            if name is None or roles.is_secret(name) or roles.is_secret(path):
                continue
            exists = (self._workspace.root / name).is_file()
            if not exists and (elsewhere := self._pointed_to([path])):
                yield from elsewhere
            elif exists or (intent is not Intent.ASK and clues.could_be_new_file(path)):
                try:
                    yield Attachment(name, files.read_bytes(self._workspace.root / name))
                except files.FileError:
                    # A database or an image that the task only mentions need not be shown.
                    if clues.could_be_new_file(name):
                        raise

    def _pointed_to(self, paths: Iterable[str], near: str = "") -> list[Attachment]:
        """The project's own text files among `paths`, which may be only the ends of paths."""
        pointed = []
        for path in paths:
            listed = self._listed_name(path, near)
            # Looked up again, since a listed link may lead to a file that is not listed.
            name = listed and self._inside(listed)
            if name and name in self._listed and not roles.is_secret(name):
                with suppress(files.FileError):
                    pointed.append(Attachment(name, files.read_bytes(self._workspace.root / name)))
        return clues.unique(file for file in pointed if file.data is not None)

    def _listed_name(self, path: str, near: str) -> str | None:
        same_basename = self._by_basename.get(posixpath.basename(path), [])
        if posixpath.isabs(path):
            return self._inside(path) if same_basename else None
        matches = [name for name in same_basename if f"/{name}".endswith(f"/{path}")]
        beside = posixpath.join(near, path)
        return beside if beside in matches else next(iter(matches), None)

    def _inside(self, path: str) -> str | None:
        real = self._workspace.resolve(path)
        root = self._workspace.root
        return real.relative_to(root).as_posix() if real.is_relative_to(root) else None


def _is_judge(file: Attachment) -> bool:
    return roles.is_test(file.name, file.text) or roles.is_runner_setting(file.name)


def _only_passes_on(file: Attachment) -> bool:
    return file.name.endswith("__init__.py") and not definitions(file.text)


def _within(
    budget: float, editable: list[Attachment], fixed: list[Attachment], named: list[Attachment]
) -> list[Attachment]:
    """As many as fit, in this order: the first to change, the tests, then the others to change."""
    editable = [replace(file, is_editable=True) for file in clues.unique(editable)]
    fixed = [file for at, file in enumerate(fixed) if at < _MOST_FIXED or file in named]
    chosen = []
    for file in [*editable[:1], *fixed, *editable[1:]]:
        cost = len(file.text) * (1 + REPLY_GROWTH if file.is_editable else 1)
        if cost <= budget:
            chosen.append(file)
            budget -= cost
        elif file in editable[:1] or (file in named and not editable):
            raise UsageError(
                f"{file.name} is too large for this model's context in the lean style; "
                "use a larger model with --style tools"
            )
    return chosen
