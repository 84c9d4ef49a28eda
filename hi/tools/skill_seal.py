"""Sums up all that is in a project's skill, so that trust in it ends when any of that changes."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hi.tools.skill_file import SkillError

# All of it is read at every start.
_MOST_FILES = 2000
_MOST_BYTES = 64 << 20


class Seal(NamedTuple):
    files: int
    digest: str


def seal(folder: Path, project: Path) -> Seal:
    """Follows links. Raises SkillError for one that leaves both the skill and the project."""
    digest = hashlib.sha256()
    files = size = 0
    for count, (path, facts) in enumerate(_walk(folder, (real(folder), project), ()), start=1):
        size += facts.st_size
        if count > _MOST_FILES or size > _MOST_BYTES:
            raise SkillError(f"it holds over {_MOST_FILES:,} files or {_MOST_BYTES >> 20} MiB")
        data = path.read_bytes() if stat.S_ISREG(facts.st_mode) else None
        if data is not None and not _is_by_product(path, data):
            name, can_run = path.relative_to(folder).as_posix(), facts.st_mode & stat.S_IXUSR
            digest.update(ascii((name, can_run, len(data))).encode() + data)
            files += 1
    return Seal(files, digest.hexdigest()[:32])


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # pathlib raises on a loop of links


def _walk(
    folder: Path, bounds: tuple[Path, ...], above: tuple[Path, ...]
) -> Iterator[tuple[Path, os.stat_result]]:
    above = (*above, real(folder))
    for path in sorted(folder.iterdir()):
        target = real(path)
        if not any(map(target.is_relative_to, bounds)):
            raise SkillError(f"{path.name} in it is a link to outside the project")
        if path.name != ".git" and target not in above and path.exists():
            yield path, path.stat()
            if path.is_dir():
                yield from _walk(path, bounds, above)


def _is_by_product(path: Path, data: bytes) -> bool:
    """What comes of using a skill. Python runs such bytecode only while it matches its source."""
    is_dated_bytecode = path.suffix == ".pyc" and data[4:8] == bytes(4)
    return path.name == ".DS_Store" or (path.parent.name == "__pycache__" and is_dated_bytecode)
