"""Takes back the files that a try wrote. A change that someone else made is never overwritten."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hi.agent.lean.attachments import Attachment
from hi.errors import HiError
from hi.workspace import files
from hi.workspace.workspace import Workspace


class Originals:
    def __init__(self, workspace: Workspace, attachments: Iterable[Attachment]) -> None:
        self._workspace = workspace
        self._root = workspace.root
        self._original = {each.name: each.data for each in attachments if each.is_editable}
        self._written: dict[str, bytes | None] = {}
        self._new_folders = {
            folder
            for name in self._original
            for folder in (self._root / name).parents
            if not folder.exists()
        }

    @property
    def changed(self) -> list[str]:
        return list(self._written)

    def ensure_untouched(self, name: str) -> None:
        """Raises HiError if the file is no longer the one that the model was shown."""
        if files.read_bytes(self._root / name) != self._original[name]:
            raise HiError(f"{name} changed while the model was working; it is left as it is")
        self._workspace.seen.note_shown(self._workspace.resolve(name), self._original[name])

    def note_written(self, name: str) -> None:
        data = files.read_bytes(self._root / name)
        if data != self._original[name]:
            self._written[name] = data

    def restore(self) -> None:
        """Raises HiError, after restoring all others, if a file has to be left as it is."""
        written, self._written = self._written, {}
        problems = []
        for name, data in written.items():
            try:
                self._restore_file(name, data)
            except HiError as error:
                problems.append(f"{error}{self._set_aside(name)}")
        for folder in sorted(self._new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        if problems:
            raise HiError("; ".join(problems))

    def _restore_file(self, name: str, written: bytes | None) -> None:
        path, original = self._root / name, self._original[name]
        current = files.read_bytes(path)
        if current == original:
            return
        if current != written:
            raise HiError(f"{name} changed after hi wrote it, so it is left as it is")
        if original is None:
            path.unlink(missing_ok=True)
        else:
            files.write_bytes(path, original)

    def _set_aside(self, name: str) -> str:
        original = self._original[name]
        if original is None:
            return ""
        copy = Path(tempfile.mkdtemp(prefix="hi-original-")) / Path(name).name
        files.write_bytes(copy, original)
        return f" (the original is in {copy})"
