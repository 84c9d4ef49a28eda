"""Reads a project's `.mcp.json`, which other agents share. Nothing in it counts without consent."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hi.config import files
from hi.config.schema import McpServer
from hi.config.trust import Claim
from hi.config.validation import KeyPath, Table, Validator, plain_key
from hi.errors import UsageError
from hi.workspace.workspace import Workspace

_SECTION = "mcpServers"


async def trusted_entries(
    workspace: Workspace, consent: files.Consent, warn: Callable[[str], None]
) -> dict[str, Table]:
    """Each server's settings, in the form of `[mcp.NAME]`."""
    path = workspace.root / ".mcp.json"
    try:
        written = _read(path)
    except UsageError as error:
        warn(f"{error}; its MCP servers are left out")
        return {}

    validator = Validator(str(path), workspace.env)
    checked = {}
    claimed: dict[KeyPath, Table] = {}
    for name, entry in sorted(written.items()):
        try:
            settings = _settings(path, entry)
            checked[name] = validator.check(McpServer, settings, (_SECTION, name))
            claimed[_SECTION, name] = settings
        except UsageError as error:
            warn(f"MCP server {name} is left out: {error}")
    return checked if claimed and await consent(Claim(path, claimed)) else {}


def _read(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    if not path.is_file():  # opening a FIFO would wait for a writer
        raise UsageError(f"{path} is not a regular file")
    try:
        data = files.read(path)
        text = data.decode(json.detect_encoding(data))
        # Numbers as text, since a port in `args` or `env` is often written without quotes.
        document = json.loads(text.rstrip() or "{}", parse_int=str, parse_float=str)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if document == {}:
        return {}
    for key, section in document.items() if isinstance(document, dict) else ():
        if _squeezed(key) in ("mcpservers", "servers") and isinstance(section, dict):
            return {name.strip(): entry for name, entry in section.items()}
    raise UsageError(f'{path} must look like {{"{_SECTION}": {{"NAME": {{"command": ...}}}}}}')


def _settings(path: Path, entry: object) -> Table:
    """What hi uses of an entry, in one order. The rest is for other agents."""
    if not isinstance(entry, dict):
        raise UsageError(f"{path}: its entry must be an object with a `command` or a `url`")
    given = {plain_key(key): value for key, value in entry.items() if value is not None}
    if str(given.get("disabled")).strip().lower() == "true":
        given["enabled"] = False
    if _squeezed(str(given.get("type"))) == "streamablehttp":
        given["type"] = "http"
    for key in {"env", "headers"} & given.keys():
        if not isinstance(given[key], dict):
            raise UsageError(f'{path}: `{key}` must look like {{"NAME": "value"}}')
        given[key] = {name.strip(): _text(value) for name, value in sorted(given[key].items())}
    return {key: given[key] for key in McpServer.__annotations__ if key in given}


def _text(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool) else value


def _squeezed(word: str) -> str:
    return plain_key(word).replace("_", "")
