"""Tells from a check's words whether it would reach out of a copy, to the user's own files."""

import re
from pathlib import Path

from hi.workspace.isolation.environment import (
    default_prefix,
    editable_paths,
    is_venv,
    pythons_named,
    venvs_named,
)
from hi.workspace.workspace import Workspace

_INSTALLS_FOR_THE_USER = re.compile(
    r"""
    \b (p?npm|yarn|bun) \ (link | global\ add | (i|install|add) \ ([^\s;&|]+\ )*? (-g|--global)) \b
    | \b (conda|mamba|micromamba|pipx|gem|uv\ tool) \ install \b
    | \b cargo\ install\ [^\n;&|]* --path | \b go\ install\ (-\S+\ )* \.
    | \b (g?make | cmake) \ ([^\s;&|]+\ )*? (--)? install (?![\w-]) (?! [^\n;&|]* (DESTDIR|prefix))
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INSTALLS_FOR_PYTHON = re.compile(
    r"\b(pip[\d.]*[)}]?|setup\.py|maturin|flit) +(-\S+ +)*((un)?install|develop|sync)\b",
    re.IGNORECASE,  # as in $(PIP) install
)
_CHOOSES_A_VENV = re.compile(r"/bin/(activate|python|pip)|\b(uv|poetry|pipenv|pdm) (run|pip)\b")
_LEAVES_THE_VENV = re.compile(
    r" --(user|system)(?![\w-])|\b(conda|mamba) (activate|run)\b|\bworkon "
)


async def way_out(workspace: Workspace, command: str, scripts: str) -> str | None:
    """Why the check must not run in a copy, if so. `scripts` is the text of what the command runs.

    A copy has the command's paths rewritten, but not those in its scripts.
    """
    root, env = workspace.root, workspace.shell.env
    if str(root) in scripts:
        return "a script of the check names this folder by its full path"
    text = re.sub(r"(?m)^\s*#.*", "", f"{command}\n{scripts}")
    installs = bool(_INSTALLS_FOR_PYTHON.search(text))
    for venv in _beyond_rewriting(workspace, command, scripts):
        if installs or editable_paths(venv, root):
            return f"the check uses {venv} in a way that hi cannot point at a copy"
    if installs:
        default = await default_prefix(workspace)
        has_venv = _CHOOSES_A_VENV.search(text) or (default and is_venv(default))
        names_another = not all(map(is_venv, pythons_named(text, env)))
        if not has_venv or names_another or _LEAVES_THE_VENV.search(text):
            return "the check installs into a Python that is not a virtual environment"
    if found := _INSTALLS_FOR_THE_USER.search(text):
        return f"the check installs outside this folder, with `{found[0]}`"
    return None


def _beyond_rewriting(workspace: Workspace, command: str, scripts: str) -> list[Path]:
    """Virtual environments that a script names, or that the command spells as `"$HOME"/venv`."""
    env = workspace.shell.env
    in_scripts, in_command = (venvs_named(text, env).items() for text in (scripts, command))
    return [
        *(venv for name, venv in in_scripts if name.strip("${}") != "VIRTUAL_ENV"),
        *(venv for name, venv in in_command if name not in command),
    ]
