"""Changes settings in a config file, and leaves its comments and layout as they are."""

import codecs
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from hi.config import files, storage, trust
from hi.config.schema import FORMAT_VERSION
from hi.config.validation import KeyPath, plain_key


def edit_config(
    path: Path, changes: Mapping[KeyPath, Any], env: Mapping[str, str], project: Path | None = None
) -> None:
    """Set each key, or remove it for None. Raises UsageError, with nothing changed, if the
    result would not load.

    `project` is the root, if the file is a project's. A file that was trusted stays trusted.
    """
    with storage.locked(path) as real:
        is_new = not real.exists()
        old = f"version = {FORMAT_VERSION}\n".encode() if is_new else files.read(real)
        before = files.parse(path, old)
        files.check(path, before, env)
        new = _edited(old, changes)
        after = files.parse(path, new)
        files.check(path, after, env)
        is_private = files.written_keys(after) or (is_new and project is None)
        mode = 0o644 if is_new else stat.S_IMODE(real.stat().st_mode)
        storage.replace(real, new, 0o600 if is_private else mode)
        # Inside the lock, or the next editor could find this edit not yet trusted.
        if project:
            store = trust.TrustStore(project, env)
            if store.trusts(trust.split(path, before)[1]):
                store.grant(trust.split(path, after)[1])


def _edited(old: bytes, changes: Mapping[KeyPath, Any]) -> bytes:
    document = tomlkit.parse(old.decode("utf-8-sig").replace("\r\n", "\n"))
    for path, value in changes.items():
        table: Any = document
        for key in path[:-1]:
            key = _as_spelt(key, table)
            if key not in table:
                is_inline = isinstance(table, tomlkit.items.InlineTable)
                table[key] = tomlkit.inline_table() if is_inline else tomlkit.table()
            table = table[key]
        if value is None:
            table.pop(_as_spelt(path[-1], table), None)
        else:
            table[_as_spelt(path[-1], table)] = value
    text = tomlkit.dumps(document)
    text = text.replace("\n", "\r\n") if b"\r\n" in old else text
    return text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8")


def _as_spelt(key: str, table: Mapping[str, Any]) -> str:
    return next((each for each in table if plain_key(each) == plain_key(key)), key)
