"""The commands that act on the conversation and on saved sessions."""

from collections import deque
from pathlib import Path

from hi.agent.context.compactor import Kind
from hi.agent.session.file import Stored
from hi.agent.session.store import Listing
from hi.agent.task import words_in
from hi.commands.desk import Desk
from hi.commands.events import ChatEvent, Listed
from hi.commands.front import Menu
from hi.commands.models import require_model
from hi.commands.story import as_markdown, retold
from hi.errors import UsageError
from hi.llm.provider import Progress, TextDelta
from hi.wording import counted, start_of
from hi.workspace.files import write_bytes

_PEEKED_ENTRIES = 20


async def clear(desk: Desk) -> None:
    old = desk.session
    desk.switch_to(desk.launcher.sessions.start())
    way_back = " To go back: /resume -" if old.id and old.conversation.entries else ""
    desk.tell(f"This is a new conversation.{way_back}")


async def fork(desk: Desk) -> None:
    old = desk.session
    if not (old.id and old.conversation.requests):
        raise UsageError("there is no saved conversation to fork")
    desk.switch_to(desk.launcher.sessions.start(old.conversation.entries), is_shown=True)
    desk.tell(f"This goes on in a copy, {desk.session.id}. To go back: /resume {old.id}")


async def resume(desk: Desk, name: str) -> None:
    store = desk.launcher.sessions
    if not name:
        others = {
            each.stored.id: each for each in _saved(desk) if each.stored.id != desk.session.id
        }
        if not others:
            raise UsageError("this folder has no other saved session")
        rows = [_row(each) for each in others.values()]
        menu = Menu("Session", rows, peek=lambda id: _ending(others[id].stored))
        name = await desk.asker("name one of /sessions").pick(menu)
    stored = store.latest(but=desk.session.id) if name == "-" else store.find(name)
    if stored.id != desk.session.id:
        desk.switch_to(store.resume(stored))
    turns = counted(len(desk.session.conversation.requests), "turn")
    desk.tell(f"Resumed {stored.id}, with {turns}.")


async def sessions(desk: Desk, words: str) -> None:
    store = desk.launcher.sessions
    match words.lower().split():
        case []:
            rows = [_row(each, desk.session.id) for each in _saved(desk)]
            desk.emit(Listed(rows)) if rows else desk.tell("This folder has no saved session.")
        case ["rm", name]:
            store.remove(stored := store.find(name))
            desk.tell(f"Deleted {stored.id}.")
        case ["prune", keep] if keep.isdecimal() and len(keep) < 10:
            await _prune(desk, int(keep))
        case _:
            raise UsageError("/sessions takes rm and an id, or prune and how many to keep")


async def compact(desk: Desk, kind: str) -> None:
    if kind.lower() not in ("", *Kind):
        raise UsageError(f"/compact takes one of {', '.join(Kind)}")
    await require_model(desk)
    desk.emit(Progress("compacting"))
    await (await desk.agent(checks=False)).compact(Kind(kind.lower() or Kind.HYBRID))


async def copy(desk: Desk, which: str) -> None:
    if which.lower() not in ("", "all"):
        raise UsageError("/copy takes all, or nothing for the last answer")
    entries = desk.session.conversation.entries
    answers = [each.text for each in retold(entries) if isinstance(each, TextDelta) and each.text]
    if not (text := as_markdown(entries) if which else "".join(answers[-1:])):
        raise UsageError("there is nothing to copy yet")
    await desk.front.copy(desk.launcher.keys.hide(text))
    desk.tell(f"Sent {counted(len(text), 'character')} to the clipboard.")


async def export(desk: Desk, name: str) -> None:
    if not (text := as_markdown(desk.session.conversation.entries)):
        raise UsageError("there is nothing to export yet")
    workspace = (await desk.equip()).workspace
    path = workspace.resolve(name.strip("\"'") or ".")
    if path.is_dir() or name.endswith("/"):
        path = workspace.resolve(str(Path(path, "transcript.md")))
    shown = workspace.name_of(path)
    if path.exists() and not await desk.agrees(
        f"Replace {shown}?", otherwise=f"{shown} exists, so name another file"
    ):
        return
    write_bytes(path, workspace.keys.hide(text).encode(errors="replace"))
    desk.tell(f"Wrote {shown}.")


async def _prune(desk: Desk, keep: int) -> None:
    old = [each.stored for each in _saved(desk)[keep:] if each.stored.id != desk.session.id]
    question = f"Delete {counted(len(old), 'session')} of this folder for good?"
    if old and desk.front.asker and not await desk.agrees(question, otherwise=""):
        return
    deleted = 0
    for stored in old:
        try:
            desk.launcher.sessions.remove(stored)
            deleted += 1
        except UsageError as error:
            desk.launcher.warn(str(error))
    desk.tell(f"Deleted {counted(deleted, 'session')}.")


def _saved(desk: Desk) -> list[Listing]:
    return list(desk.launcher.sessions.listings(only_here=True))


def _row(listing: Listing, present: str | None = None) -> tuple[str, ...]:
    when = "this one" if listing.stored.id == present else f"{listing.changed:%b %d %H:%M}"
    return listing.stored.id, when, start_of(words_in(listing.first_request))


def _ending(stored: Stored) -> list[ChatEvent]:
    try:
        return list(retold(deque(stored.entries(), maxlen=_PEEKED_ENTRIES)))
    except UsageError:
        return []
