"""Reads a small model's reply as new versions of the files that it was shown.

Besides the file, replies hold prose, the old version, the tests, a usage example or a command, and
the name above a block is as often wrong as missing. So a block is matched to a file by what it
defines first, and by its name second. A block that would lose part of its file is not applied.
"""

import posixpath
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from hi.agent.lean import clues, python
from hi.agent.lean.attachments import Attachment
from hi.agent.lean.code import definitions, with_original_rust_tests
from hi.agent.lean.fences import Block, UnclosedFence, blocks_in
from hi.llm.messages import Reply
from hi.workspace import roles

_SESSION_LANGUAGES = {"bash", "sh", "shell", "console", "diff", "output", "pycon"}
_NAME_COMMENT = re.compile(r"(?:#|//|/\*|<!--|--) *(?:(?i:file(?:name)?): *)?(\S+)[ */>-]*\n")
_WANTS_APPENDIX = re.compile(r"(?i)\b(print|example|usage)\b")
_REMOVAL = re.compile(r"(?i)\b(remove|delete|rename|replace|merge|inline|shorten|rewrite)\b")


class UnusableReply(Exception):
    """The message says why, in a few words."""


def new_versions(reply: Reply, files: Sequence[Attachment], task: str) -> dict[str, str]:
    """The new text of each editable file that `reply` changes. Raises UnusableReply for none."""
    if reply.is_cut:
        raise UnusableReply("it was cut off")
    versions: dict[str, str] = {}
    reason = "it holds no code for a file that may be changed"
    for block in _blocks(reply.message.text):
        file = _file_of(block, files)
        if file is None or not file.is_editable:
            continue
        # A later version of a file is a correction. Where there is nothing to tell a version by,
        # a later block is more likely an example of its use.
        if file.name in versions and not definitions(file.text):
            continue
        try:
            versions[file.name] = _new_version(file, _without_name(block.code, file), task)
        except UnusableReply as error:
            reason = str(error)
    if not versions:
        raise UnusableReply(reason)
    return versions


def _blocks(text: str) -> list[Block]:
    try:
        blocks = blocks_in(text)
    except UnclosedFence:
        raise UnusableReply("its code block is not closed") from None
    if not blocks and definitions(text) and python.parse(text):
        return [Block("", "", f"{text.strip()}\n")]
    return [block for block in blocks if block.code.strip()]


def _file_of(block: Block, files: Sequence[Attachment]) -> Attachment | None:
    defined = definitions(block.code)
    comment = _NAME_COMMENT.match(block.code)
    is_title = len(block.heading.split()) <= 3
    labels = _basenames(f"{block.info} {comment[1] if comment else ''} {block.heading * is_title}")
    mentions = labels | _basenames(block.heading)

    def likeness(file: Attachment) -> tuple[bool, int, bool, bool, float]:
        shared = len(defined & definitions(file.text))
        basename = posixpath.basename(file.name)
        # Code and tests in one block are a version of the code, to be parted from the tests.
        return (
            shared > 0 and file.is_editable,
            shared,
            basename in labels,
            file.is_editable and basename in mentions,
            SequenceMatcher(None, file.text.split(), block.code.split()).ratio()
            + file.is_editable / 2,
        )

    file = max(files, key=likeness)
    if defined & definitions(file.text):
        return file
    is_another_file = bool(labels) and posixpath.basename(file.name) not in labels
    is_session = block.info.lower() in _SESSION_LANGUAGES and file.suffix not in (".sh", "")
    is_example = bool(definitions(file.text)) and not defined
    if is_another_file or is_session or is_example or roles.is_test("", block.code):
        return None
    return file


def _basenames(text: str) -> set[str]:
    return {posixpath.basename(path) for path in clues.paths_in(text)}


def _without_name(code: str, file: Attachment) -> str:
    """Models put the file's name in a comment on the first line."""
    comment = _NAME_COMMENT.match(code)
    is_name = comment and f"/{file.name}".endswith(f"/{comment[1]}")
    if comment and is_name and not file.text.startswith(comment[0]):
        return code[comment.end() :].lstrip("\n")
    return code


def _new_version(file: Attachment, code: str, task: str) -> str:
    may_go = set(re.findall(r"\w+", task)) if _REMOVAL.search(task) else set()
    if file.suffix == ".rs":
        code = with_original_rust_tests(file.text, code)
    elif file.suffix == ".py":
        # A file that did not parse before may be in a newer Python than hi's own.
        if python.parse(file.text) and not python.parse(code):
            raise UnusableReply("its code is not valid Python")
        if not _WANTS_APPENDIX.search(task):
            code = python.without_appendix(PurePosixPath(file.name).stem, file.text, code)
        code = python.completed(file.text, code, may_go)

    if _loses_something(file.text, code, may_go):
        raise UnusableReply(f"it leaves out part of {file.name}")
    if code.strip() == file.text.strip():
        raise UnusableReply(f"it leaves {file.name} as it is")
    # A fence hides how the file ends, so it ends as it did.
    body = file.text.rstrip()
    return code.rstrip() + file.text.removeprefix(body) if body else code


def _loses_something(original: str, code: str, may_go: set[str]) -> bool:
    """Tests rarely cover a whole file, so a passing check would not show the loss."""
    if defined := definitions(original):
        return bool(defined - definitions(code) - may_go)
    is_much_shorter = len(code) < len(original) / 2 and not may_go
    # A bare fence inside the file ends its block early.
    return is_much_shorter or ("```" in original and "```" not in code)
