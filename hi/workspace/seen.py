"""What the model last saw of each file, so that it overwrites no change that it has not seen."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hi.workspace import files
from hi.workspace.files import FileError

_Stamp = tuple[int, int, int] | None


class _Version(NamedTuple):
    digest: str
    stamp: _Stamp
    was_shown: bool
    """False once a command has changed the file. That was the model's doing, or else the user
    saved it just then; so an edit may go ahead, but not what would discard all of it."""


class SeenFiles:
    def __init__(self) -> None:
        self._versions: dict[Path, _Version] = {}
        self._news: set[Path] = set()

    def __contains__(self, path: Path) -> bool:
        return path in self._versions

    def forget(self) -> None:
        """Another conversation begins."""
        self._versions.clear()
        self._news.clear()

    def take_news(self) -> dict[str, str]:
        """What was seen since the last call, for `recall`: each path's digest, or "" if the model
        does not know the file as it is."""
        versions = {str(path): self._versions.get(path) for path in sorted(self._news)}
        self._news.clear()
        return {path: v.digest if v and v.was_shown else "" for path, v in versions.items()}

    def recall(self, digests: Mapping[str, str]) -> list[Path]:
        """Go on from an earlier turn. Returns the files that have changed since it saw them."""
        changed = []
        for name, digest in digests.items():
            path, data = Path(name), None
            with suppress(FileError, ValueError):
                data = files.read_bytes(path)
            if data is not None and _digest(data) == digest:
                self._versions[path] = _Version(digest, _stamp(path), was_shown=True)
                continue
            self._versions[path] = _Version("", None, was_shown=False)
            if digest:
                self._news.add(path)
                changed.append(path)
        return changed

    def note_shown(self, path: Path, data: bytes | None) -> None:
        self._note(path, data, was_shown=True)

    def note_written(self, path: Path, data: bytes | None) -> None:
        version = self._versions.get(path)
        self._note(path, data, was_shown=version is None or version.was_shown)

    def ensure_current(self, path: Path, data: bytes | None, *, discarding: bool) -> None:
        """Raises FileError if `data`, the file as it is now, holds news for the model."""
        version = self._versions.get(path)
        if version is None or data is None:
            return
        if version.digest != _digest(data) or (discarding and not version.was_shown):
            raise FileError(f"{path.name} has changed since you last saw it; read it again first")

    @contextmanager
    def while_command_runs(self) -> Iterator[None]:
        current = {path: v for path, v in self._versions.items() if v.stamp == _stamp(path)}
        yield
        for path, version in current.items():
            if version.stamp != _stamp(path):
                with suppress(FileError):
                    data = files.read_bytes(path)
                    is_same = data is not None and _digest(data) == version.digest
                    self._note(path, data, was_shown=version.was_shown and is_same)

    def _note(self, path: Path, data: bytes | None, *, was_shown: bool) -> None:
        self._news.add(path)
        if data is None:
            self._versions.pop(path, None)
        else:
            self._versions[path] = _Version(_digest(data), _stamp(path), was_shown)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _stamp(path: Path) -> _Stamp:
    """Changes when the file does, and costs far less to get than its content."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None
