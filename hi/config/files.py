"""Finds and reads the config files. A project's guarded settings count only with consent."""

import re
import stat
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hi.config import trust
from hi.config.keys import Keys, is_secret
from hi.config.layers import overlay_file
from hi.config.paths import user_config_file
from hi.config.schema import FORMAT_VERSION, Config
from hi.config.validation import Table, Validator, build, plain_key
from hi.errors import UsageError

# Weakest first.
PROJECT_FILES = (".hi/config.toml", "hi.toml")

_MOST_BYTES = 1 << 20

Consent = Callable[[trust.Claim], Awaitable[bool]]
"""Whether the user trusts these settings. It raises UsageError to stop the run."""


async def load_config(
    root: Path,
    env: Mapping[str, str],
    *,
    only: Path | None = None,
    keys: Keys,
    consent: Consent,
    warn: Callable[[str], None],
) -> Config:
    """The project's files over the user's, or else the file `only`. Their keys go into `keys`."""
    own = user_config_file(env)
    project = [] if only else [root / name for name in PROJECT_FILES]
    merged: Table = {}
    for path in [only or own, *project]:
        if path != only and not _exists(path):
            continue
        table = parse(path, read(path))
        checked = check(path, table, env)
        if any(map(is_secret, written_keys(table))):
            _guard(path, may_change=path == own, warn=warn)
        if path in project:
            harmless, claim = trust.split(path, table)
            if claim.settings and not await consent(claim):
                checked = check(path, harmless, env)
        keys.collect(checked, env)
        merged = overlay_file(merged, checked)
    return build(Config, merged)


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MOST_BYTES:
        raise UsageError(f"{path} is over 1 MiB, too large for a config file")
    return data


def parse(path: Path, data: bytes) -> Table:
    import tomli  # many runs have no config file

    try:
        return tomli.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        hint = "; text goes in straight quotes" if str(error).startswith("Invalid value") else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from None


def check(path: Path, table: Table, env: Mapping[str, str]) -> Table:
    version = table.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{path} is in format {version}, which needs a newer hi")
    checked: Table = Validator(str(path), env).check(Config, table)
    return checked


def written_keys(table: Mapping[str, Any]) -> list[str]:
    """The API keys that stand in the file itself, and not in a variable."""
    found = []
    for name, value in table.items():
        if isinstance(value, dict):
            found += written_keys(value)
        elif plain_key(name) == "api_key" and not re.fullmatch(r"(\$\{\w+\})?", str(value)):
            found.append(str(value))
    return found


def _exists(path: Path) -> bool:
    """Asked before opening, since a cloned project can link the name to a FIFO or a device."""
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if not stat.S_ISREG(mode):
        raise UsageError(f"{path} is not a regular file")
    return True


def _guard(path: Path, *, may_change: bool, warn: Callable[[str], None]) -> None:
    """Keep a file that holds a key from other users. One that may be shared is left as it is."""
    if not path.stat().st_mode & 0o077:
        return
    if may_change:
        with suppress(OSError):
            path.chmod(0o600)
            return
    warn(f"{path} holds an API key that other users can read; chmod 600 it, or use api_key_env")
