"""What a project's config asks for that needs the user's consent, and the record of that consent.

Consent is for one project and the hash of exactly those settings. It is kept with the user's own
config, so nothing in a project can give it.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hi.config import storage
from hi.config.paths import config_dir
from hi.config.validation import KeyPath, Table, dotted, plain_key
from hi.errors import UsageError
from hi.wording import some_of

_FORMAT_VERSION = 1
# Enough that switching between branches does not ask again.
_KEPT_PER_PROJECT = 50

# What can neither run a command, nor send anything anywhere, nor lift a limit that the user set.
# All else needs consent, so a new setting is guarded until someone thinks about it.
_HARMLESS = (
    ("version",),
    ("quiet_startup",),
    ("retry",),
    ("compaction",),
    ("default", "effort"),
    ("agent", "max_turns"),
    ("agent", "budget_tokens"),
    ("agent", "parallel_tools"),
    ("tools", "timeout_secs"),
    ("verify", "max_rounds"),
    ("verify", "timeout_secs"),
    ("proxy", "connect_timeout_secs"),
    ("proxy", "read_timeout_secs"),
)
_ROUTING = ("default_profile", "default", "provider", "profiles", "proxy")


class Claim(NamedTuple):
    """The guarded settings of one project file, as written."""

    path: Path
    settings: Mapping[KeyPath, Any]

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(sorted(self.settings.items())).encode()).hexdigest()

    @property
    def routes_traffic(self) -> bool:
        """Whether ignoring it could send the project's code to a model it was not meant for."""
        return any(plain_key(path[0]) in _ROUTING for path in self.settings)

    @property
    def summary(self) -> str:
        return some_of([dotted(path) for path in self.settings])

    @property
    def lines(self) -> list[str]:
        """All as it is written, but for an endpoint's key."""

        def shown(path: KeyPath, value: Any) -> str:
            is_key = plain_key(path[0]) in _ROUTING and plain_key(path[-1]) == "api_key"
            return "(a key)" if is_key and "${" not in str(value) else json.dumps(value)

        return [f"{dotted(path)} = {shown(path, value)}" for path, value in self.settings.items()]


def split(path: Path, table: Table) -> tuple[Table, Claim]:
    """The harmless part of a project's table, and the rest."""
    harmless: Table = {}
    guarded = {}
    for keys, value in _leaves(table, ()):
        plain = tuple(map(plain_key, keys))
        if (plain[:1] in _HARMLESS or plain in _HARMLESS) and "${" not in str(value):
            parent = harmless
            for key in keys[:-1]:
                parent = parent.setdefault(key, {})
            parent[keys[-1]] = value
        else:
            guarded[keys] = value
    return harmless, Claim(path, guarded)


def _leaves(table: Table, above: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in table.items():
        # An empty `[provider.x]` still changes what `-m x/y` means; an empty section does not.
        if isinstance(value, dict) and (value or not above):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


class TrustStore:
    """The user's consent for the project at `root`."""

    def __init__(self, root: Path, env: Mapping[str, str]) -> None:
        self._root = root
        self._path = config_dir(env) / "trust.json"

    def trusts(self, claim: Claim) -> bool:
        return not claim.settings or claim.digest in self._read().get(_identity(self._root), ())

    def grant(self, claim: Claim) -> None:
        with storage.locked(self._path) as real:
            projects, project = self._read(), _identity(self._root)
            others = [each for each in projects.get(project, ()) if each != claim.digest]
            projects[project] = [*others, claim.digest][-_KEPT_PER_PROJECT:]
            text = json.dumps({"version": _FORMAT_VERSION, "projects": projects}, indent=2)
            storage.replace(real, f"{text}\n".encode(), 0o600)

    def _read(self) -> dict[str, list[str]]:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["version"] > _FORMAT_VERSION:
                raise UsageError(f"{self._path} was written by a newer hi; upgrade")
            return {project: list(digests) for project, digests in stored["projects"].items()}
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise UsageError(f"cannot read {self._path}: {error.strerror}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise UsageError(f"{self._path} is damaged; delete it, and hi will ask again") from None


def _identity(root: Path) -> str:
    """The project's path. For a git worktree, that of the same folder in the main checkout.

    Git itself is not run, since a stranger's repository can make it run commands.
    """
    root = root.resolve()
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    link = top / ".git"
    with suppress(OSError, ValueError):
        if link.is_file():
            record = (top / link.read_text().removeprefix("gitdir:").strip()).resolve()
            # A `.git` file can claim any repository. The repository must know the worktree too.
            is_known = (record / (record / "gitdir").read_text().strip()).resolve() == link
            if is_known and record.parent.name == "worktrees":
                repository = record.parents[1]
                main = repository.parent if repository.name == ".git" else repository
                return str(main / root.relative_to(top))
    return str(root)
