"""Reads that are bounded and never block, and writes that happen whole or not at all.

Paths are real ones, from `Workspace.resolve`, so a write goes through a symlink and leaves it be.
"""

import errno
import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hi.errors import HiError
from hi.workspace.bytecode import drop_stale_bytecode

MAX_FILE_BYTES = 16 << 20

_PAGE_CHARS = 30_000
_LINE_CHARS = 2_000
# How far into a file a page may start. This much takes about a second to pass over.
_SCAN_CHARS = 64 << 20


class FileError(HiError):
    """A file cannot be read or changed as asked. It is as it was."""


@dataclass(frozen=True)
class Page:
    lines: list[str]
    has_more: bool


def read_bytes(path: Path) -> bytes | None:
    """The whole of a text file, or None if there is no such file."""
    with _explaining("read", path), suppress(FileNotFoundError), _open_text_file(path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise FileError(f"{path.name} is over {MAX_FILE_BYTES >> 20} MiB, too large to change")
        return data
    return None


def read_page(path: Path, first: int, count: int) -> Page:
    """Up to `count` lines from line `first` on. Long lines are cut, and say so."""
    with _explaining("read", path), _open_text_file(path) as file:
        lines: list[str] = []
        size = 0
        for number, line in enumerate(_cut_lines(file, path), start=1):
            if len(lines) == count or size >= _PAGE_CHARS:
                return Page(lines, has_more=True)
            if number >= first:
                lines.append(line)
                size += len(line) + 1
        return Page(lines, has_more=False)


def write_bytes(path: Path, data: bytes) -> None:
    """Create or replace a file, keeping its mode, owner and links. Makes missing folders."""
    with _explaining("write", path):
        old = path.stat() if path.exists() else None
        if old and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if old and old.st_nlink > 1:
            _overwrite(path, data)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            _replace(path, data, old)
    drop_stale_bytecode(path.parent)


def _replace(path: Path, data: bytes, old: os.stat_result | None) -> None:
    temporary = path.with_name(f".hi-{secrets.token_hex(6)}")
    try:
        with temporary.open("xb") as file:
            if old:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes) -> None:
    """For a file with several names, which a rename would part from the others."""

    def put(content: bytes) -> None:
        with path.open("r+b") as file:
            file.write(content)
            file.truncate()

    old = path.read_bytes()
    try:
        put(data)
    except OSError:
        put(old)
        raise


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


def _cut_lines(file: io.BufferedReader, path: Path) -> Iterator[str]:
    scanned = 0
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        while piece := text.readline(_LINE_CHARS + 1):
            if scanned > _SCAN_CHARS:
                raise FileError(f"{path.name} is too large to read that far; use tail or grep")
            line, length = piece.removesuffix("\n"), len(piece)
            while piece and not piece.endswith("\n") and length <= _SCAN_CHARS:
                piece = text.readline(1 << 16)
                length += len(piece)
            scanned += length
            if len(line) > _LINE_CHARS:
                line = f"{line[:_LINE_CHARS]} [the rest of this long line is left out]"
            yield line
            if length > _SCAN_CHARS:
                return


@contextmanager
def _explaining(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {verb} {path.name}: {error.strerror}") from error
