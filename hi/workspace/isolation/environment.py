"""A Python environment outside the project, whose editable install points at the original."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hi.workspace.isolation.provisions import Relocation
from hi.workspace.workspace import Workspace

_POETRY_SECONDS = 30


class OutsidePython(NamedTuple):
    venv: Path | None
    """None for a system's or conda's Python, which cannot be copied."""
    editable: list[str]
    """The project's folders that it imports from."""

    @classmethod
    async def of(cls, workspace: Workspace) -> "OutsidePython":
        prefix = await _prefix(workspace)
        if prefix is None or prefix.is_relative_to(workspace.root):
            return cls(None, [])
        venv = prefix if (prefix / "pyvenv.cfg").is_file() else None
        return cls(venv, _editable_paths(prefix, workspace.root))

    def variables(self, relocate: Relocation, env: Mapping[str, str]) -> dict[str, str]:
        """What a copy's commands need on top of `env`, to import the copy's code."""
        if self.venv:
            return {"VIRTUAL_ENV": relocate(str(self.venv))}
        paths = filter(None, [*map(relocate, self.editable), env.get("PYTHONPATH")])
        return {"PYTHONPATH": os.pathsep.join(paths)} if self.editable else {}


async def _prefix(workspace: Workspace) -> Path | None:
    shell = workspace.shell
    if (workspace.root / "poetry.lock").is_file() and shell.which("poetry"):
        # Poetry keeps one environment for each project path, and would give the copy an empty one.
        asked = await shell.capture(["poetry", "env", "info", "--path"], timeout=_POETRY_SECONDS)
        if asked.status == 0:
            return Path(os.fsdecode(asked.stdout.strip()))
    python = shell.which("python3") or shell.which("python")
    return Path(python).absolute().parent.parent if python else None


def _editable_paths(prefix: Path, root: Path) -> list[str]:
    inside = rf"{re.escape(str(root))}(?:/[^\n'\"]*)?"
    paths = []
    for packages in prefix.glob("lib/python*/site-packages"):
        for listing in packages.glob("*.pth"):
            paths += re.findall(rf"^{inside}$", os.fsdecode(listing.read_bytes()), re.MULTILINE)
        for finder in packages.glob("_*editable*.py"):  # maps each package to its path
            mapped = re.findall(f"['\"]({inside})['\"]", os.fsdecode(finder.read_bytes()))
            paths += (each.removesuffix("/__init__.py").rpartition("/")[0] for each in mapped)
    return list(dict.fromkeys(paths))
