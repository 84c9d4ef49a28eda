"""Files that hold the whole of what a model was shown only part of. They are the user's alone."""

import itertools
import shutil
import tempfile
from pathlib import Path

from hi.workspace.watchdog import Watchdog

_MOST_BYTES = 128 << 20
_MOST_FILES = 1000


class Overflow:
    """Its folder is made on first use. The oldest files make room for new ones."""

    def __init__(self, temp: Path) -> None:
        self._temp = temp
        self._folder: Path | None = None
        self._watchdog: Watchdog | None = None
        self._numbers = itertools.count(1)
        self._sizes: dict[Path, int] = {}

    def __contains__(self, path: Path) -> bool:
        return path in self._sizes

    def save(self, text: str) -> Path:
        """Raises OSError."""
        data = text.encode(errors="replace")[:_MOST_BYTES]
        while (
            len(self._sizes) >= _MOST_FILES or sum(self._sizes.values()) + len(data) > _MOST_BYTES
        ):
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            oldest.unlink(missing_ok=True)
        # A command may have emptied the temp folder.
        if self._folder is None or not self._folder.is_dir():
            self.close()
            self._folder = Path(tempfile.mkdtemp(prefix="hi-output-", dir=self._temp))
            self._watchdog = Watchdog('rm -rf -- "$1"', self._folder)
        path = self._folder / f"{next(self._numbers)}.txt"
        self._sizes[path] = len(data)
        path.touch(mode=0o600)
        path.write_bytes(data)
        return path

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._watchdog:
            self._watchdog.dismiss()
