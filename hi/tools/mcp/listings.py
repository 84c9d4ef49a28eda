"""A server's list of tools, kept between runs so that the first request need not wait for it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass

from hi.config import storage
from hi.config.paths import cache_dir
from hi.errors import UsageError
from hi.llm.messages import Json
from hi.tools.mcp.server import Program, Server
from hi.workspace.workspace import Workspace

_FORMAT_VERSION = 1
# Each worktree and each new token makes another file.
_MOST_FILES = 200


@dataclass(frozen=True)
class Listed:
    """A tool under the server's own name for it."""

    name: str
    description: str
    schema: Json
    claims_read_only: bool


class LastListing:
    """Only ever a shortcut, so a file that cannot be read or written is no error."""

    def __init__(self, server: Server, workspace: Workspace) -> None:
        # The same command can be another program in another folder.
        folder = str(workspace.root) if isinstance(server.place, Program) else ""
        digest = hashlib.sha256(ascii((folder, astuple(server.place))).encode()).hexdigest()
        self._path = cache_dir(workspace.env) / "mcp" / f"{digest[:32]}.json"

    def load(self) -> list[Listed] | None:
        with suppress(OSError, LookupError, TypeError, ValueError):
            stored = json.loads(self._path.read_bytes())
            if stored["version"] == _FORMAT_VERSION:
                return [Listed(**each) for each in stored["tools"]]
        return None

    def save(self, tools: Sequence[Listed], hide: Callable[[str], str]) -> None:
        """A list that quotes a secret, which `hide` would change, is not kept."""
        stored = {"version": _FORMAT_VERSION, "tools": [asdict(tool) for tool in tools]}
        text = json.dumps(stored, ensure_ascii=False)
        with suppress(UsageError), storage.locked(self._path) as path:
            if hide(text) == text:
                storage.replace(path, text.encode(), 0o600)
            else:
                path.unlink(missing_ok=True)
            by_age = sorted(path.parent.iterdir(), key=lambda each: each.stat().st_mtime)
            for old in by_age[:-_MOST_FILES]:
                old.unlink()
