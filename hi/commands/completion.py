"""What the word before the cursor could become: a command, its argument, a skill or an @path."""

import heapq
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hi.commands.desk import Desk
from hi.commands.table import BY_NAME

_MOST = 200
_MENTION = re.compile(r"""(?<![^\s("'`])@((?:\\ |\S){0,300})\Z""")


class Completion(NamedTuple):
    replaced: int
    """How many characters before the cursor."""
    text: str
    """It ends in a blank if nothing can follow in the same word."""
    hint: str = ""


def complete(before: str, desk: Desk) -> list[Completion]:
    if re.fullmatch(r"/[^\s/]*", before):
        return list(_commands(before.lower(), desk))
    if mention := _MENTION.search(before[-400:]):
        names = _paths(mention[1].replace("\\ ", " "), desk.launcher.root, desk.files)
        return [Completion(len(mention[0]), _as_mention(name)) for name in names]
    if (typed := re.fullmatch(r"/(\w+) (\S*)", before)) and typed[1].lower() in BY_NAME:
        values = BY_NAME[typed[1].lower()].values(desk)
        return [
            Completion(len(typed[2]), f"{v} ") for v in values if v.startswith(typed[2].lower())
        ]
    return []


def _commands(typed: str, desk: Desk) -> Iterator[Completion]:
    for name, command in BY_NAME.items():
        if f"/{name}".startswith(typed) and not name.endswith(":"):
            yield Completion(len(typed), f"/{name} ", command.summary)
    for skill in desk.kit.skills if desk.kit else ():
        if any(f"/{start}{skill.name.lower()}".startswith(typed) for start in ("skill:", "")):
            yield Completion(len(typed), f"/skill:{skill.name} ", skill.description)


def _paths(typed: str, root: Path, files: Sequence[str]) -> list[str]:
    """First what the folder holds, as a shell would have it; then matches anywhere."""
    folder, slash, start = typed.lower().rpartition("/")
    folder = typed[: len(folder)] + slash
    near = []
    with suppress(OSError, ValueError), os.scandir(root / os.path.expanduser(folder)) as entries:  # noqa: PTH111
        for entry in entries:
            if entry.name.lower().startswith(start) and (start or entry.name[0] != "."):
                near.append(folder + entry.name + "/" * entry.is_dir())
    part = typed.lower()
    far = (name for name in files if part in name.lower()) if part else ()
    return list(dict.fromkeys([*sorted(near), *heapq.nsmallest(_MOST, far, key=len)]))[:_MOST]


def _as_mention(name: str) -> str:
    return "@" + name.replace(" ", "\\ ") + " " * (not name.endswith("/"))
