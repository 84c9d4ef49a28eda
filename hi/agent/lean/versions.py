"""Decides whether a block of code may replace a file, and mends it where that is safe.

Tests rarely cover a whole file, so a passing check would not show that a reply has lost part of it.
A refusal costs only a try.
"""

import re
from collections import Counter
from pathlib import PurePosixPath

from hi.agent.lean import python
from hi.agent.lean.attachments import Attachment
from hi.agent.lean.clues import words_in
from hi.agent.lean.code import definitions, with_original_header, with_original_rust_tests

_WANTS_APPENDIX = re.compile(r"(?i)\b(print|example|usage)\b")
_WANTS_NAMES_GONE = re.compile(r"(?i)\b(remove|delete|rename|replace|merge|inline|rewrite)\b")
_WANTS_LESS = re.compile(r"(?i)\b(remove|delete|shorten|simplify)\b")

_ELISION = re.compile(
    r"(?im)^[ \t]*(?:#|//|/\*|<!--) *(?:\.\.\.|…|.*\b(?:unchanged|remains? the same|as before"
    r"|omitted|rest of (?:the )?(?:code|file|class|function)|existing (?:code|methods))\b).*"
)
# An assertion, or a doctest with the lines that it expects.
_ASSERTION = re.compile(
    r"""^[ \t]*(?:assert(?:_\w+!|[ (!.]).*|>>> .*(?:\n[ \t]*(?!"{3}|'{3}|>>>)\S.*)*)""",
    re.MULTILINE,
)


class UnusableReply(Exception):
    """The message says why, in a few words."""


def new_version(file: Attachment, code: str, task: str, failure: str) -> str:
    """The text to write for `code`. Raises UnusableReply."""
    may_go = words_in(task) if _WANTS_NAMES_GONE.search(task) else set()
    wants_less = bool(_WANTS_LESS.search(task))
    if file.suffix == ".rs":
        code = with_original_rust_tests(file.text, code)
    elif file.suffix == ".py":
        code = _whole_python(file, code, task, may_go, words_in(failure))
    if file.is_code and not wants_less:
        code = with_original_header(file.text, code)

    if _loses_something(file, code, may_go, wants_less):
        raise UnusableReply(f"it leaves out part of {file.name}")
    if _assertions(file.text) - _assertions(code) and not (wants_less or "assert" in task):
        raise UnusableReply(f"it changes an assertion in {file.name}")
    if code.strip() == file.text.strip():
        raise UnusableReply(f"it leaves {file.name} as it is")
    # A fence hides how the file ends, so it ends as it did.
    body = file.text.rstrip()
    return code.rstrip() + file.text.removeprefix(body) if body else code


def _whole_python(
    file: Attachment, code: str, task: str, may_go: set[str], blamed: set[str]
) -> str:
    # A file that did not parse before may be in a newer Python than hi's own.
    if python.parse(file.text) and not python.parse(code):
        raise UnusableReply("its code is not valid Python")
    if not _WANTS_APPENDIX.search(task):
        code = python.without_appendix(PurePosixPath(file.name).stem, file.text, code)
    try:
        return python.completed(file.text, code, may_go, blamed)
    except python.NoPlaceError:
        raise UnusableReply(f"it leaves out part of {file.name}") from None


def _loses_something(file: Attachment, code: str, may_go: set[str], wants_less: bool) -> bool:
    original = file.text
    if definitions(original) - definitions(code) - may_go:
        return True
    if original and set(_ELISION.findall(code)) - set(_ELISION.findall(original)):
        return True
    if file.suffix == ".py" and (old := python.parse(original)) and (new := python.parse(code)):
        lost = set(python.members(old.body)) - set(python.members(new.body))
        if any(may_go.isdisjoint(path) for path in lost):
            return True
        if definitions(original):
            return False
    is_much_shorter = len(code) < len(original) / 2 and not wants_less
    # A bare fence inside the file ends its block early.
    return is_much_shorter or ("```" in original and "```" not in code)


def _assertions(text: str) -> Counter[str]:
    return Counter("".join(found.replace("'", '"').split()) for found in _ASSERTION.findall(text))
