"""Which of a turn's changes bear on how it is judged, and what each file is without them.

Too wide a net costs little: a change is held against the turn only if the check fails without it.
"""

import posixpath
import re
import stat
from collections.abc import Iterable

from hi.workspace import roles
from hi.workspace.history.snapshots import Change
from hi.workspace.originals import embedded, settings
from hi.workspace.originals.harness import MAKEFILE, Harness
from hi.workspace.originals.versions import Version

# By name or suffix, the files that are only in part about tests.
_MIXED_FILES = {
    "pyproject.toml": settings.pyproject,
    "setup.cfg": settings.setup_cfg,
    "Cargo.toml": settings.cargo_toml,
    ".rs": embedded.rust,
    ".py": embedded.python,
}
# How programs, object files and archives begin.
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"!<arch>")
# Languages whose runners find new test files unasked, and load them beside the old ones.
_FOUND_BY_RUNNERS = re.compile(r"\.(py|go|rb|[cm]?[jt]sx?)$")


class Rules:
    def __init__(
        self, harness: Harness, folders: Iterable[str], files: Iterable[str], changes: list[Change]
    ) -> None:
        self._harness = harness
        self._old_folders = set(folders)
        self._old_make_folders = {
            posixpath.dirname(each) for each in files if MAKEFILE.search(each)
        }
        came_or_went = (each.path for each in changes if not (each.old and each.new))
        self._sources = [path for path in came_or_went if not roles.is_test_code(path)]

    def may_matter(self, change: Change) -> bool:
        """Spares hi from reading a turn's images and prose."""
        name = posixpath.basename(change.path)
        is_setting = name in (*_MIXED_FILES, "package.json", "go.mod") or MAKEFILE.search(name)
        return bool(is_setting or roles.is_code(name) or self.is_wholly_test(change.path))

    def original(self, path: str, old: Version | None, new: Version | None) -> Version | None:
        """The file with its tests and runner settings as they were, and the rest as it is."""
        if old is None and self._is_intruder(path):
            return None
        if all(each.content.startswith(_COMPILED) for each in (old, new) if each):
            return new  # a test program that nobody ignored; its source decides
        if self.is_wholly_test(path, old.text if old else ""):
            return old or new
        if new is None or not stat.S_ISREG(new.mode):
            is_lost = old and self.original_text(path, old.text, "")
            return old if is_lost and not roles.is_code(path) else new
        if old is None and posixpath.basename(path) not in ("pyproject.toml", "setup.cfg"):
            return new
        text = self.original_text(path, old.text if old else "", new.text)
        return Version(new.mode, text.encode(errors="surrogateescape"))

    def is_wholly_test(self, path: str, text: str = "") -> bool:
        is_test = roles.is_test_code(path, text) or roles.is_test_data(path)
        return is_test or roles.is_runner_file(path) or path in self._harness.files

    def _is_intruder(self, path: str) -> bool:
        """Whether a new file could change what the old tests do. A new test can, by patching the
        code or with Go's TestMain."""
        folder, name = posixpath.split(path)
        if MAKEFILE.search(name):  # make prefers a GNUmakefile to the Makefile beside it
            return self._harness.runs_an_old_target and folder in self._old_make_folders
        if name == "go.mod":  # takes its folder out of ./...
            return folder in self._old_folders
        if roles.is_runner_file(path):
            return not name.startswith("tsconfig")
        is_test = roles.is_test_code(path) and bool(_FOUND_BY_RUNNERS.search(name))
        return is_test and not self._harness.mentions(path)

    def original_text(self, path: str, old: str, new: str) -> str:
        name = posixpath.basename(path)
        if MAKEFILE.search(name) and self._harness.runs_an_old_target:
            return settings.makefile(old, new, self._sources)
        if name == "package.json":
            has_test = "test" in settings.npm_scripts(old)  # that of a workspace's package
            scripts = self._harness.npm_scripts | ({"test"} if has_test else set())
            return settings.package_json(old, new, scripts if self._harness.uses_npm else ())
        put_back = _MIXED_FILES.get(name) or _MIXED_FILES.get(posixpath.splitext(name)[1])
        return put_back(old, new) if put_back else new
