"""Reads a small model's reply as new versions of the files that it was shown.

Besides the file, replies hold prose, the old version, the tests, a usage example or a command, and
the name above a block is as often wrong as missing. So a block is matched to a file by what it
defines first, and by its name second.
"""

import posixpath
import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from hi.agent.lean import clues, python
from hi.agent.lean.attachments import Attachment
from hi.agent.lean.code import definitions
from hi.agent.lean.fences import Block, UnclosedFence, blocks_in
from hi.agent.lean.versions import UnusableReply, new_version
from hi.llm.messages import Reply
from hi.workspace import roles

_SESSION_LANGUAGES = {"bash", "sh", "shell", "console", "diff", "output", "pycon"}
_NAME_COMMENT = re.compile(r"(?:#|//|/\*|<!--|--) *(?:(?i:file(?:name)?): *)?(\S+)[ */>-]*\n")


def new_versions(
    reply: Reply, files: Sequence[Attachment], task: str, failure: str
) -> dict[str, str]:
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
            versions[file.name] = new_version(file, _without_name(block.code, file), task, failure)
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
