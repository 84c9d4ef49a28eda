"""Finds the servers that the config and the project name. A mistake in one costs only that one."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from hi.config.files import Consent
from hi.config.schema import Config, McpTransport
from hi.config.validation import required
from hi.errors import UsageError
from hi.tools.mcp.project_file import trusted_entries
from hi.tools.mcp.server import Program, Remote, Server
from hi.workspace.workspace import Workspace

__all__ = ["Server", "find_servers"]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


async def find_servers(
    workspace: Workspace, config: Config, consent: Consent, warn: Callable[[str], None]
) -> list[Server]:
    """In the order of their names. `[mcp.NAME]` replaces that entry of `.mcp.json` whole."""
    entries = {**await trusted_entries(workspace, consent, warn), **config.mcp}
    servers = []
    for name, entry in sorted(entries.items()):
        try:
            if required(entry.get("enabled", True)):
                servers.append(_server(name, _without_unset(entry), config))
        except UsageError as error:
            warn(f"MCP server {name} is left out: {error}")
    return servers


def _without_unset(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unset(value) if isinstance(value, Mapping) else required(value)
        for key, value in table.items()
    }


def _server(name: str, entry: Mapping[str, Any], config: Config) -> Server:
    if bool(entry.get("command")) == ("url" in entry):
        raise UsageError("it needs either a `command` or a `url`")
    return Server(
        name,
        _remote(entry) if "url" in entry else _program(entry),
        entry.get("respawn", False),
        entry.get("start_timeout_secs", Server.start_timeout_secs),
        entry.get("timeout_secs", config.tools.timeout_secs),
    )


def _program(entry: Mapping[str, Any]) -> Program:
    if entry.get("type", McpTransport.STDIO) is not McpTransport.STDIO:
        raise UsageError(f"the type {entry['type']} needs a `url`")
    return Program(
        entry["command"], entry.get("args", ()), entry.get("env", {}), entry.get("cwd", ".")
    )


def _remote(entry: Mapping[str, Any]) -> Remote:
    if entry.get("type") is McpTransport.STDIO:
        raise UsageError("the type stdio needs a `command`")
    headers = {name.strip(): value for name, value in entry.get("headers", {}).items()}
    # The HTTP client would refuse these too, but quote them.
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise UsageError('a header has no valid name; write it like "X-Api-Key"')
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"the header {name} must be one line of ASCII text")
    return Remote(entry["url"], headers, entry.get("type"))
