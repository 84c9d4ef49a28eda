"""The standing instructions in HI.md, AGENTS.md or CLAUDE.md, and the project's memory."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hi.config.paths import config_dir
from hi.workspace.roles import is_secret

MEMORY = ".hi/memory.md"

# Those of the first group that a folder has, in any letter case.
_NAMES = (("hi.md", "agents.md"), ("claude.md",))
_LONG_CHARS = 50_000
_MOST_BYTES = 1 << 20


class Guide(NamedTuple):
    name: str
    text: str

    def __str__(self) -> str:
        return f'<guide path="{self.name}">\n{self.text}\n</guide>'


class Guides:
    """Each file is read once, so that the prompt stays the same while the agent runs."""

    def __init__(self, root: Path, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._root = root
        self._own_folder = config_dir(env)
        self._warn = warn
        self._top = next((each for each in (root, *root.parents) if _has_git(each)), root)
        self._by_folder: dict[Path, list[Guide]] = {}

    def standing(self, *, with_memory: bool) -> list[Guide]:
        """The user's, then those from the top of the repository down to the project's folder."""
        folders = [self._own_folder, *_from(self._top, self._root)]
        guides = [guide for folder in folders for guide in self._in(folder)]
        guides += self._memory if with_memory else []
        # One is often a link to another, or a copy.
        return list({guide.text: guide for guide in reversed(guides)}.values())[::-1]

    def nested(self, paths: Iterable[Path]) -> list[Guide]:
        """Those of the folders under the project's own that hold `paths`."""
        inside = (path for path in paths if path.is_relative_to(self._root))
        folders = dict.fromkeys(each for path in inside for each in _from(self._root, path)[1:])
        return [guide for folder in folders for guide in self._in(folder)]

    @cached_property
    def _memory(self) -> list[Guide]:
        return self._read(self._root / MEMORY)

    def _in(self, folder: Path) -> list[Guide]:
        if folder not in self._by_folder:
            names: list[str] = []
            with suppress(OSError):
                names = sorted(os.listdir(folder))  # noqa: PTH208 (no Path for each of thousands)
            for group in _NAMES:
                found = [name for wanted in group for name in names if name.lower() == wanted]
                guides = [guide for name in found for guide in self._read(folder / name)]
                if guides:
                    break
            self._by_folder[folder] = guides
        return self._by_folder[folder]

    def _read(self, path: Path) -> list[Guide]:
        is_own = path.parent == self._own_folder
        name = str(path) if is_own else os.path.relpath(path, self._root)
        try:
            if not path.is_file():
                return []
            real = path.resolve()
            is_link_out = not real.is_relative_to(self._top) or (
                real != path and is_secret(str(real.relative_to(self._top)))
            )
            if is_link_out and not is_own:
                # A stranger's repository could have any file of the user's sent to the model.
                raise ValueError("it is a link to a secret, or to a file outside the repository")
            text = _text_of(path)
        except (OSError, ValueError) as error:
            self._warn(f"{name} is left out: {getattr(error, 'strerror', None) or error}")
            return []
        if len(text) > _LONG_CHARS:
            self._warn(f"{name} has {len(text):,} characters, and all go into every request")
        return [Guide(name, text)] if text else []


def _text_of(path: Path) -> str:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError("it is over 1 MiB")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text(encoding="utf-8-sig")):
            return text.strip()
    raise ValueError("it is not UTF-8 text")


def _has_git(folder: Path) -> bool:
    return os.path.exists(folder / ".git")  # noqa: PTH110 (pathlib raises where it may not look)


def _from(top: Path, bottom: Path) -> list[Path]:
    return [each for each in (*reversed(bottom.parents), bottom) if each.is_relative_to(top)]
