"""Keeps Python from running the previous version of a file.

Python and pytest trust a cached `.pyc` while the source has the same size and the same mtime in
whole seconds. Turning `-` into `+` just after a test run changes neither.
"""

import os
from contextlib import suppress
from pathlib import Path

_NOT_THE_PROJECTS = {"__pycache__", "node_modules", "site-packages", "target"}


def drop_stale_bytecode(folder: Path) -> None:
    """Delete the cached bytecode in `folder` that is no newer than its source."""
    for cached in folder.glob("__pycache__/*.pyc"):
        source = folder / f"{cached.name.partition('.')[0]}.py"
        with suppress(OSError):
            if cached.stat().st_mtime_ns <= source.stat().st_mtime_ns:
                cached.unlink()


def drop_stale_bytecode_under(root: Path) -> None:
    for folder, subfolders, _ in os.walk(root):
        if "__pycache__" in subfolders:
            drop_stale_bytecode(Path(folder))
        subfolders[:] = [
            name for name in subfolders if name not in _NOT_THE_PROJECTS and name[0] != "."
        ]
