"""Puts a runner's own keys back in a file that also holds the project's dependencies and build.

Each function takes the file's old and new text, and returns the new text itself if no such key has
changed. A text that cannot be parsed counts as having no keys.
"""

import json
import re
from collections.abc import Collection, Iterable, MutableMapping
from difflib import SequenceMatcher
from pathlib import PurePosixPath
from typing import Any

import tomli
import tomlkit

_Table = MutableMapping[str, Any]

_PYPROJECT_KEYS = [
    *(("tool", name) for name in ("pytest", "coverage", "ruff", "mypy", "tox", "poe")),
    ("project", "entry-points", "pytest11"),
]
_PACKAGE_KEYS = [(name,) for name in ("jest", "mocha", "ava", "tap", "c8", "nyc", "config")]
_CARGO_KEYS = [
    ("package", "autotests"),
    ("profile", "test"),
    ("workspace", "default-members"),
    ("workspace", "exclude"),
    *(("lib", name) for name in ("test", "doctest", "harness")),
]
_CARGO_SWITCHES = ("test", "harness", "required-features")
_INI_SECTION = re.compile(
    r"^\[(?:tool:pytest|coverage:\w+|flake8|mypy[^]\n]*)\].*\n(?:(?!\[).*\n)*", re.MULTILINE
)
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|m|s|S|o|a)$")
_RULE = re.compile(r"^([\w./-]+) *:.*\n(?:\t.*\n)*", re.MULTILINE)
_BUILD_FLAG = re.compile(r"-[lLI]\S+|-pthread|-std=\S+|\\")


def pyproject(old: str, new: str) -> str:
    table = _toml(new)
    return tomlkit.dumps(table) if _restore(_toml(old), table, _PYPROJECT_KEYS) else new


def setup_cfg(old: str, new: str) -> str:
    old_sections, new_sections = (_INI_SECTION.findall(f"{text}\n") for text in (old, new))
    if "".join(old_sections).split() == "".join(new_sections).split():
        return new
    return _INI_SECTION.sub("", f"{new}\n") + "".join(old_sections)


def package_json(old: str, new: str, scripts: Iterable[str]) -> str:
    table = _json(new)
    hooked = [("scripts", f"{hook}{name}") for name in scripts for hook in ("", "pre", "post")]
    is_changed = _restore(_json(old), table, _PACKAGE_KEYS + hooked)
    return json.dumps(table, indent=2, ensure_ascii=False) + "\n" if is_changed else new


def npm_scripts(text: str) -> dict[str, str]:
    return {name: str(body) for name, body in _table(_json(text), "scripts").items()}


def cargo_toml(old: str, new: str) -> str:
    was, table = _toml(old), _toml(new)
    is_changed = _restore(was, table, _CARGO_KEYS)
    if _members(was) - _members(table):
        is_changed |= _restore(was, table, [("workspace", "members")])
    for kind in ("test", "bin", "example"):
        for target in _tables(table, kind):
            same = (each for each in _tables(was, kind) if each.get("name") == target.get("name"))
            keys = [*_CARGO_SWITCHES, "path"] if kind == "test" else _CARGO_SWITCHES[:2]
            is_changed |= _restore(next(same, {}), target, [(key,) for key in keys])
    return tomlkit.dumps(table) if is_changed else new


def cargo_targets(text: str) -> list[Any]:
    """The keys that decide which source files are built, and so whose tests run."""
    table = _toml(text)
    found = [_table(table, "package").get(key) for key in ("autolib", "autobins", "autoexamples")]
    return [*found, *(table.get(key) for key in ("lib", "bin", "example", "features"))]


def makefile(old: str, new: str, sources: Collection[str]) -> str:
    """Any line may steer the tests, so all go back but those that only follow the code: that name
    a library, or one of the `sources`, the files that the turn added or deleted."""
    stems = {PurePosixPath(path).stem for path in sources if _COMPILED.search(path)}

    def is_source(word: str) -> bool:
        return bool(_COMPILED.search(word)) and PurePosixPath(word).stem in stems

    def other_lines(text: str) -> list[str]:
        rest = _RULE.sub(lambda rule: "" if is_source(rule[1]) else rule[0], text)
        return rest.splitlines(keepends=True)

    was, now = other_lines(old), other_lines(new)
    lines = []
    for _, a, b, c, d in SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        differing = _words(was[a:b]) ^ _words(now[c:d])
        follows_code = all(is_source(word) or _BUILD_FLAG.fullmatch(word) for word in differing)
        lines += now[c:d] if differing and follows_code else was[a:b]
    rules = [rule[0] for rule in _RULE.finditer(new) if is_source(rule[1])]
    return new if lines == now else "".join(lines + rules)


def _words(lines: list[str]) -> set[str]:
    return set("".join(lines).replace(":", " ").split())


def _restore(old: _Table, new: _Table, keys: Iterable[tuple[str, ...]]) -> bool:
    """Whether any of the keys had changed."""
    is_changed = False
    for *path, name in keys:
        value = _table(old, *path).get(name)
        if value != _table(new, *path).get(name):
            is_changed = True
            table = new
            for part in path:
                table[part] = _table(table, part)
                table = table[part]
            table[name] = value
            if value is None:
                del table[name]
    return is_changed


def _members(manifest: _Table) -> set[str]:
    members = _table(manifest, "workspace").get("members")
    return set(map(str, members)) if isinstance(members, list) else set()


def _table(table: Any, *path: str) -> _Table:
    for part in path:
        table = table.get(part) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _tables(table: _Table, name: str) -> list[_Table]:
    found = table.get(name)
    return [_table(each) for each in found] if isinstance(found, list) else []


def _toml(text: str) -> _Table:
    try:
        return tomli.loads(text.removeprefix("\ufeff"))
    except tomli.TOMLDecodeError:
        return {}


def _json(text: str) -> _Table:
    try:
        return _table(json.loads(text.removeprefix("\ufeff")))
    except ValueError:
        return {}
