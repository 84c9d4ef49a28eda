"""Guesses which code a task speaks of when it names no file, by the words that they share.

It gives nothing where that is in doubt, since without a check a wrong guess stays written.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from hi.agent.lean import clues
from hi.agent.lean.code import definitions
from hi.workspace import roles

_MOST_READ = 40
_FEW = 3
_COPIED_OR_GENERATED = re.compile(
    r"(^|/)(_?vendor(ed)?|third[_-]?party|node_modules|dist|generated|migrations)/"
    r"|(\.min|\.pb|_pb2|[._]generated)\.\w+$"
)


class Guess:
    def __init__(self, task: str) -> None:
        self._task, self._topics = task, clues.topics_in(task)

    def worth_reading(self, code: Collection[str]) -> list[str]:
        """Of the project's files of code. In a large one, only those that the task calls so."""
        if any("/" in path or roles.is_secret(path) for path in clues.paths_in(self._task)):
            return []  # it does name a file, but one that cannot be had
        names = [
            name
            for name in code
            if len(code) <= _MOST_READ or self._calls(name)
            if not (_COPIED_OR_GENERATED.search(name) or roles.is_test(name))
        ]
        return sorted(names) if len(names) <= _MOST_READ else []

    def best_of(self, texts: Mapping[str, str]) -> list[str]:
        """The files whose path and definitions share the most words with the task."""
        written_as_code, scores = clues.code_words_in(self._task), {}
        for name, text in texts.items():
            defined = definitions(text)
            shared = self._topics & clues.nouns_in(" ".join([name, *defined]))
            is_called = self._calls(name) or written_as_code & defined
            # Among many files, some function's name shares a word with any task.
            if shared and (is_called or len(shared) > 1 or _are_few(texts)):
                scores[name] = len(shared)
        best = [name for name, score in scores.items() if score == max(scores.values())]
        return best if _are_few(best) else []

    def _calls(self, name: str) -> bool:
        return bool(self._topics & clues.nouns_in(PurePosixPath(name).stem))


def _are_few(names: Collection[str]) -> bool:
    """A header goes with its source. Two files of one name, such as models.py, are in doubt."""
    paths = [PurePosixPath(name) for name in names]
    have_own_names = len({path.name for path in paths}) == len(paths)
    return have_own_names and len({path.stem for path in paths}) <= _FEW
