"""Reads the front matter of a SKILL.md, as people write it: often not quite YAML."""

import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from hi.errors import HiError
from hi.workspace.files import read_bytes

_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 1024

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^[ \t]*(?:---|\.\.\.)[ \t]*$", re.S | re.M)
# `key: text` with no quotes, and the indented lines that go on with it.
_BARE_VALUE = re.compile(r"""^([\w-]+) *:[^\S\n]*([^\s"'|>].*(?:\n+ +\S.*)*)""", re.M)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class SkillError(HiError):
    """The message never quotes the file, which the user may not have trusted yet."""


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    """Its SKILL.md."""
    is_for_model: bool = True
    """If not, only the user can start it."""


def read_skill(path: Path) -> Skill:
    """Raises HiError if the file is no skill."""
    try:
        text = (read_bytes(path) or b"").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SkillError("it is not UTF-8 text; save it as UTF-8") from None
    fields = _front_matter("\n".join(text.splitlines()))
    name = _text(fields, "name") or path.parent.name
    if len(name) > _LONGEST_NAME:
        raise SkillError(f"its name is longer than {_LONGEST_NAME} characters")
    if not (description := _text(fields, "description")):
        raise SkillError("its front matter needs a `description` that says when to use it")
    is_manual = _text(fields, "disable-model-invocation").lower() in ("true", "yes", "on")
    return Skill(name, description[:_LONGEST_DESCRIPTION], path, is_for_model=not is_manual)


def _front_matter(text: str) -> dict[str, Any]:
    import yaml  # most runs have no skill to read

    if not (found := _FRONT_MATTER.match(text)):
        raise SkillError("it must start with `name:` and `description:` between two lines of ---")
    source = _BARE_VALUE.sub(_protected, textwrap.dedent(found[1].expandtabs(2)))
    try:
        # This loader makes only strings, lists and dicts, so `name: 2024` is a name.
        fields = yaml.load(source, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        line = text.count("\n", 0, found.start(1)) + (mark.line if mark else 0) + 1
        raise SkillError(f"its front matter is not valid YAML at line {line}") from None
    except yaml.reader.ReaderError:
        raise SkillError("its front matter holds a control character") from None
    except RecursionError:
        raise SkillError("its front matter is nested too deeply") from None
    items = fields.items() if isinstance(fields, dict) else ()
    return {key.lower().replace("_", "-"): value for key, value in items}


def _protected(entry: re.Match[str]) -> str:
    """The entry with its text in quotes. YAML would choke on "Use when: ..." and cut "issue #7"."""
    text = re.sub(r"(^| )#( .*)?$", "", entry[2], flags=re.M)
    return "{}: '{}'".format(entry[1], text.replace("'", "''")) if text else f"{entry[1]}:"


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise SkillError(f"its `{key}` must be text")
    return " ".join(_UNPRINTABLE.sub(" ", value).split())
