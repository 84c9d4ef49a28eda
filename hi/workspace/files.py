"""Reads that are bounded and never block, and writes that happen whole or not at all.

Paths are real ones, from `Workspace.resolve`, so a write goes through a symlink and leaves it be.
"""

import errno
import io
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from hi.errors import HiError
from hi.workspace.bytecode import drop_stale_bytecode

MAX_FILE_BYTES = 16 << 20

_LINE_CHARS = 2_000
_NOTE_CHARS = 50
_PIECE_CHARS = 1 << 16
# How far into a file a page may start. This much takes about a second to pass over.
_SCAN_CHARS = 64 << 20


class FileError(HiError):
    """A file cannot be read or changed as asked. It is as it was."""


class Page(NamedTuple):
    lines: list[str]
    has_more: bool


class Change(NamedTuple):
    """None stands for a file that is not there."""

    path: Path
    old: bytes | None
    new: bytes | None
    mode: int | None = None
    """The file's permissions, if they are not to be the old or the usual ones."""


def read_bytes(path: Path) -> bytes | None:
    """The whole of a text file, or None if there is no such file."""
    with _explaining("read", path), suppress(FileNotFoundError), _open_text_file(path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise FileError(f"{path.name} is over {MAX_FILE_BYTES >> 20} MiB, too large to change")
        return data
    return None


def ensure_text(path: Path) -> None:
    """Raises FileError unless `path` is a text file that can be read."""
    with _explaining("read", path), _open_text_file(path):
        pass


def read_page(path: Path, first: int, count: int, *, size: int, column: int = 1) -> Page:
    """Up to `count` lines from line `first` on, in `size` characters. Long lines are cut."""
    width = max(size - _NOTE_CHARS, 1) if count == 1 else _LINE_CHARS
    with _explaining("read", path), _open_text_file(path) as file:
        lines: list[str] = []
        for line in islice(_cut_lines(file, path, column - 1, width), first - 1, None):
            size -= len(line) + 1
            if len(lines) == count or (lines and size < 0):
                return Page(lines, has_more=True)
            lines.append(line)
        return Page(lines, has_more=False)


def write_bytes(path: Path, data: bytes) -> None:
    """Create or replace a file, keeping its mode, owner and links. Makes missing folders."""
    change_all([Change(path, None, data)])


def change_all(changes: Sequence[Change]) -> None:
    """Make every change, or none. Taking one back needs no room on the disk, which may be full."""
    set_aside: list[Path] = []
    with ExitStack() as undo:
        for change in changes:
            with _explaining("write", change.path):
                # Nothing can fail after the last, so one rename does, and no reader sees a gap.
                _change(change, undo, None if change is changes[-1] else set_aside)
        undo.pop_all()
    for path in set_aside:
        path.unlink()
    for folder in {change.path.parent for change in changes}:
        drop_stale_bytecode(folder)


def _change(change: Change, undo: ExitStack, set_aside: list[Path] | None) -> None:
    path = change.path
    old = path.stat() if path.exists() else None
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if old and old.st_nlink > 1 and change.new is not None:
        # A rename would part the file from its other names.
        undo.callback(_take_back, _overwrite, path, path.read_bytes())
        _overwrite(path, change.new)
        if change.mode is not None:
            undo.callback(_take_back, Path.chmod, path, stat.S_IMODE(old.st_mode))
            path.chmod(change.mode)
        return

    staged = None if change.new is None else _stage(path, change.new, change.mode, old, undo)
    if old and set_aside is not None:
        set_aside.append(path.rename(_spare_name(path)))
        undo.callback(_take_back, Path.replace, set_aside[-1], path)
    if staged is None:
        path.unlink(missing_ok=True)
        return
    staged.replace(path)
    if not old:
        undo.callback(_take_back, Path.unlink, path)


def _stage(
    path: Path, data: bytes, mode: int | None, old: os.stat_result | None, undo: ExitStack
) -> Path:
    """A file beside `path` that is ready to take its place."""
    for folder in reversed(list(takewhile(lambda each: not each.exists(), path.parents))):
        folder.mkdir()
        undo.callback(_take_back, Path.rmdir, folder)
    staged = _spare_name(path)
    with staged.open("xb") as file:
        undo.callback(staged.unlink, missing_ok=True)
        if old:
            with suppress(PermissionError):
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        if mode is not None:
            os.fchmod(file.fileno(), mode)
        file.write(data)
    return staged


def _spare_name(path: Path) -> Path:
    return path.with_name(f".hi-{secrets.token_hex(6)}")


def _take_back(action: Callable[..., object], path: Path, *arguments: object) -> None:
    with _explaining("put back", path):
        action(path, *arguments)


def _overwrite(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


@contextmanager
def _open_text_file(path: Path) -> Iterator[io.BufferedReader]:
    # Asked before opening, since opening a FIFO waits for a writer.
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
        raise FileError(f"{path.name} is {kind}")
    with path.open("rb") as file:
        if b"\0" in file.peek():
            size = path.stat().st_size
            raise FileError(f"{path.name} is binary or UTF-16 ({size:,} bytes), not UTF-8 text")
        yield file


def _cut_lines(file: io.BufferedReader, path: Path, skip: int, width: int) -> Iterator[str]:
    """Of each line, `width` characters after the first `skip`."""
    scanned = 0
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        while piece := text.readline(_PIECE_CHARS):
            if scanned > _SCAN_CHARS:
                raise FileError(f"{path.name} is too large to read that far; use tail or grep")
            line, length = piece[skip : skip + width + 1], len(piece)
            while piece and not piece.endswith("\n") and length <= _SCAN_CHARS:
                piece = text.readline(_PIECE_CHARS)
                line += piece[max(skip - length, 0) :][: width + 1 - len(line)]
                length += len(piece)
            scanned += length
            if len(line := line.removesuffix("\n")) > width:
                line = f"{line[:width]} [left out from column={skip + width + 1} on]"
            yield line
            if length > _SCAN_CHARS:
                return


@contextmanager
def _explaining(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {verb} {path.name}: {error.strerror}") from error
