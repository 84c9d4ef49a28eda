"""Gives a copy what no snapshot holds and tests still need: packages, `.env`, generated files."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import trio

from hi.workspace import roles

# Past these, a file or folder is linked, and a test that writes to it writes to the user's.
_MOST_FILE_BYTES = 64 << 20
_MOST_COPIED_BYTES = 512 << 20
# What a file costs in time, however small it is.
_BYTES_FOR_A_FILE = 32 << 10

# Installed files that name the place they were installed in, or that are rewritten in place.
_TIED_TO_PLACE = re.compile(
    r"/(\.?bin/[^/]+|\.[^/]+|_[^/]*editable[^/]*\.py|[^/]*\.(pth|egg-link))$"
    r"|/(pyvenv\.cfg|direct_url\.json)$"
)
_LARGEST_SCRIPT = 1 << 20


class Relocation:
    """Rewrites paths in the original so that they lead into the copy."""

    def __init__(self, moves: Mapping[Path, Path]) -> None:
        self._moves = {str(old): str(new) for old, new in moves.items()}
        olds = "|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?:(?<![\w./-])|(?<=file://))({olds})(?![\w.-])")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._moves[found[1]], text)


def provide(sources: Iterable[Path], relocate: Relocation) -> None:
    """Put each file or folder where `relocate` says. For a worker thread."""
    provisions = _Provisions(relocate)
    for source in sources:
        provisions.provide(source, Path(relocate(str(source))))


class _Provisions:
    def __init__(self, relocate: Relocation) -> None:
        self._relocate = relocate
        self._bytes_left = _MOST_COPIED_BYTES

    def provide(self, source: Path, target: Path) -> None:
        trio.from_thread.check_cancelled()
        with suppress(FileNotFoundError, PermissionError):  # the tests cannot read it there either
            if source.is_symlink():
                self._relink(str(source), str(target))
            elif roles.is_installed(source):
                self._mirror(str(source), str(target))
            elif is_build_folder(source):
                return
            elif self._bytes_left <= 0 or source.stat().st_size > _MOST_FILE_BYTES:
                target.symlink_to(source)
            elif source.is_dir():
                target.mkdir()
                for each in source.iterdir():
                    self.provide(each, target / each.name)
            elif source.is_file():
                # With its old time, so that a build takes it for older than the fresh sources.
                shutil.copy2(source, target)
                self._bytes_left -= max(source.stat().st_size, _BYTES_FOR_A_FILE)

    def _mirror(self, source: str, target: str) -> None:
        """File by file. Package managers replace files and never write into them, so an install
        leaves the original alone. Through one link to the whole folder it would not."""
        trio.from_thread.check_cancelled()
        os.mkdir(target)  # noqa: PTH102 (pathlib would double the time)
        for entry in list(os.scandir(source)):
            inside = f"{target}/{entry.name}"
            if entry.is_symlink():
                self._relink(entry.path, inside)
            elif entry.is_dir():
                if entry.name not in (".cache", ".vite"):
                    self._mirror(entry.path, inside)
            elif _TIED_TO_PLACE.search(entry.path) and entry.stat().st_size < _LARGEST_SCRIPT:
                self._rewrite(Path(entry.path), Path(inside))
            else:
                _share(entry.path, inside)

    def _relink(self, source: str, target: str) -> None:
        Path(target).symlink_to(self._relocate(str(Path(source).readlink())))

    def _rewrite(self, source: Path, target: Path) -> None:
        data = source.read_bytes()
        target.write_bytes(
            data if b"\0" in data else os.fsencode(self._relocate(os.fsdecode(data)))
        )
        shutil.copymode(source, target)


def is_build_folder(path: Path) -> bool:
    """A cache or a build that is tied to the original: shared, it would mix the two trees' code."""
    is_cache = roles.is_tool_folder(path) and not roles.is_installed(path)
    return is_cache or os.access(path / "CMakeCache.txt", os.F_OK)


def _share(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or another user's file
        Path(target).symlink_to(source)
