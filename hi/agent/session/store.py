"""Finds sessions, and opens the one that a run asks for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from hi.agent.session.conversation import Conversation
from hi.agent.session.entries import Asked, Entry
from hi.agent.session.file import SUFFIX, Stored, Writer
from hi.config.keys import Keys
from hi.config.options import Options
from hi.config.paths import data_dir
from hi.errors import UsageError


class Session(NamedTuple):
    id: str | None
    """None if it is not being saved."""
    conversation: Conversation


class Listing(NamedTuple):
    id: str
    root: Path | None
    changed: datetime
    first_request: str


class SessionStore:
    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        self._options = options
        self._folder = Path(options.sessions_dir or data_dir(env) / "sessions").absolute()

    def listings(self) -> Iterator[Listing]:
        """The newest first."""
        for changed, stored in self._newest_first():
            with suppress(UsageError):
                asked = (each.message.text for each in stored.entries() if isinstance(each, Asked))
                when = datetime.fromtimestamp(changed)
                yield Listing(stored.id, stored.root(), when, next(asked, ""))

    @contextmanager
    def open(self, root: Path, keys: Keys, warn: Callable[[str], None]) -> Iterator[Session]:
        stored = self._wanted(root)
        if self._options.no_save:
            yield Session(None, Conversation(_read(stored, warn) if stored else ()))
            return
        if stored and stored.root() == root:
            with closing(Writer(stored.path, root, keys, warn)) as writer:
                # The lock first, so that what is read is all there is.
                if writer.take_over():
                    yield Session(writer.id, Conversation(_read(stored, warn), writer.save))
                    return
        with closing(Writer.new(self._folder, root, keys, warn)) as writer:
            conversation = Conversation(save=writer.save)
            if stored:
                for entry in _read(stored, warn):
                    conversation.add(entry)
                why = "is in use" if stored.root() == root else "belongs to no folder that exists"
                warn(f"the session {stored.id} {why}, so this goes on in a copy, {writer.id}")
            yield Session(writer.id, conversation)

    def _wanted(self, root: Path) -> Stored | None:
        if self._options.resume is not None:
            stored = self._named(self._options.resume.strip().lower().removesuffix(SUFFIX))
            home = stored.root()
            if home and home != root and home.exists():
                raise UsageError(f"the session {stored.id} belongs to {home}; resume it there")
            return stored
        if self._options.continue_latest:
            for _, stored in self._newest_first():
                with suppress(UsageError):
                    if stored.root() == root:
                        return stored
            raise UsageError(f"there is no saved session of {root} to continue")
        return None

    def _named(self, part: str) -> Stored:
        """By the whole id, or a start or end of it that no other has."""
        every = [stored for _, stored in self._newest_first()]
        found = [each for each in every if each.id == part] or [
            each for each in every if part and (each.id.startswith(part) or each.id.endswith(part))
        ]
        if len(found) != 1:
            problem = f"{len(found)} sessions match" if found else "there is no session"
            raise UsageError(f"{problem} `{part}`; see hi --list-sessions")
        return found[0]

    def _newest_first(self) -> list[tuple[float, Stored]]:
        found = []
        for path in self._folder.glob(f"*{SUFFIX}"):
            with suppress(OSError):
                if path.is_file():
                    found.append((path.stat().st_mtime, Stored(path)))
        return sorted(found, key=lambda pair: (pair[0], pair[1].id), reverse=True)


def _read(stored: Stored, warn: Callable[[str], None]) -> Iterator[Entry]:
    damage: list[None] = []
    yield from stored.entries(lambda: damage.append(None))
    if damage:
        warn(f"part of the session {stored.id} is damaged; every whole record was kept")
