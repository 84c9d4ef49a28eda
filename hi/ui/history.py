"""What the user has sent in a project, kept for later chats: a line of JSON for each message."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hi.config import storage
from hi.config.keys import Keys
from hi.config.paths import data_dir
from hi.errors import UsageError

_FORMAT_VERSION = 1
_KEPT = 1000
_LONGEST_KEPT_CHARS = 20_000


class History:
    """It is a convenience, so a file that cannot be read or written stops nothing."""

    def __init__(self, root: Path, env: Mapping[str, str], keys: Keys, *, saves: bool) -> None:
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
        self._path = data_dir(env) / "history" / f"{name}.jsonl"
        self._keys = keys
        self._saves = saves
        self.texts: list[str] = []
        """The oldest first."""
        for line in self._lines():
            with suppress(ValueError, LookupError, TypeError):
                self.texts.append(str(json.loads(line)["text"]))

    def add(self, text: str) -> None:
        if not text.strip() or self.texts[-1:] == [text]:
            return
        self.texts.append(text)
        if self._saves and len(text) <= _LONGEST_KEPT_CHARS:
            line = json.dumps({"version": _FORMAT_VERSION, "text": self._keys.hide(text)})
            with suppress(UsageError), storage.locked(self._path) as real:
                lines = [*self._lines(), line.encode()][-_KEPT:]
                storage.replace(real, b"\n".join(lines) + b"\n", 0o600)

    def _lines(self) -> list[bytes]:
        with suppress(OSError):
            return self._path.read_bytes().splitlines()
        return []
