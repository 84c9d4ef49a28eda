"""Changes to a file's text that leave every other byte alone. No I/O happens here.

Models see and write UTF-8 with LF and no BOM. Files are decoded with `surrogateescape`, so that
bytes in any other encoding come back out exactly as they went in.
"""

import re
from collections import Counter
from difflib import SequenceMatcher

from hi.workspace.files import FileError

_BOM = "\ufeff"
_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_LINE = re.compile(rf"[^\r\n]*{_LINE_END}|[^\r\n]+")
_UNDECODED = re.compile("[\udc80-\udcff]")


def as_shown(data: bytes) -> str:
    """A file as a model sees it."""
    return re.sub(_LINE_END, "\n", data.decode("utf-8-sig", "replace"))


def rewrite(data: bytes, content: str) -> bytes:
    """`content` in the manner of the file that it replaces: same BOM, same line endings."""
    if not data:
        return content.encode()
    text = data.decode(errors="surrogateescape")
    bom = _BOM if text.startswith(_BOM) else ""
    merged = _merge(text.removeprefix(_BOM), content.removeprefix(_BOM), _Manner(text))
    return (bom + merged).encode(errors="surrogateescape")


def replace(data: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """Put `new` for `old`, and count the changes. Any line ending matches any other."""
    if not old:
        raise FileError("old_text is empty (0 matches); to create a file, use write")
    text = data.decode(errors="surrogateescape")
    manner = _Manner(text)
    pattern = re.compile(_LINE_END.join(map(re.escape, re.split(_LINE_END, old))))

    starts = [match.start() for match in pattern.finditer(text)]
    if not starts:
        raise FileError("old_text has 0 matches; read the file and copy the text exactly")
    # A second match may overlap the first, as "--" does in "---".
    if not everywhere and pattern.search(text, starts[0] + 1):
        raise FileError(
            f"old_text has {max(len(starts), 2)} matches; "
            "add the lines around it to make it unique, or set replace_all"
        )
    changed = pattern.sub(lambda match: _merge(match[0], new, manner), text)
    return changed.encode(errors="surrogateescape"), len(starts)


class _Manner:
    """How new lines must be written to fit a file."""

    def __init__(self, text: str) -> None:
        endings = Counter(re.findall(_LINE_END, text))
        self._ending = max(endings, key=endings.__getitem__, default="\n")
        self._is_utf8 = not _UNDECODED.search(text)

    def adapt(self, line: str) -> str:
        if not (self._is_utf8 or line.isascii()):
            raise FileError("the file is not UTF-8, so only ASCII text can be written to it")
        return line.replace("\n", self._ending)


def _merge(old: str, new: str, manner: _Manner) -> str:
    """`new`, with the bytes of `old` in every line that reads the same in both."""
    old_lines = _LINE.findall(old)
    shown = [as_shown(line.encode(errors="surrogateescape")) for line in old_lines]
    new_lines = _LINE.findall(re.sub(_LINE_END, "\n", new))
    merged: list[str] = []
    for tag, old_from, old_to, new_from, new_to in SequenceMatcher(
        None, shown, new_lines
    ).get_opcodes():
        if tag == "equal":
            merged += old_lines[old_from:old_to]
        else:
            merged += map(manner.adapt, new_lines[new_from:new_to])
    return "".join(merged)
