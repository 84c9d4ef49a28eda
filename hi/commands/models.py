"""The commands that choose the model, and how hard it thinks."""

import os

from hi.commands import profiles
from hi.commands.desk import Choice, Desk
from hi.commands.events import Listed
from hi.commands.front import Menu
from hi.config.model import Model
from hi.config.presets import ENGINE, PRESETS
from hi.config.schema import Profile
from hi.config.validation import check_one
from hi.errors import UsageError
from hi.llm.errors import ProviderError
from hi.llm.provider import Progress
from hi.wording import thousands


async def model(desk: Desk, name: str) -> None:
    if not name:
        await _pick(desk)
        return
    prefix, _, rest = name.partition("/")
    choice = desk.choice._replace(model=name)
    if rest and prefix.lower() in desk.config.provider:
        choice = _moved(desk, prefix.lower())._replace(model=rest)
    elif name.lower().endswith(".gguf") and os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113
        choice = _moved(desk, ENGINE)._replace(model=name)
    _announce(desk, await desk.use(choice))


async def provider(desk: Desk, words: str) -> None:
    match words.lower().split():
        case []:
            desk.emit(Listed(_places(desk)))
        case ["add"]:
            await profiles.add(desk)
        case ["edit", *name] if len(name) < 2:
            await profiles.edit(desk, name[0] if name else desk.chooser(desk.choice.place).place)
        case [name]:
            _announce(desk, await desk.use(Choice(name, effort=desk.choice.effort)))
            if desk.front.asker:
                await _pick(desk)
        case _:
            raise UsageError("/provider takes a name, add, or edit and a name")


async def effort(desk: Desk, level: str) -> None:
    if level:
        wanted = (
            None if level.lower() == "default" else check_one(Profile, "effort", level, "/effort")
        )
        await desk.use(desk.choice._replace(effort=wanted))
    desk.tell(f"Effort: {desk.models.model.effort or 'as the model sees fit'}.")


async def thinking(desk: Desk, switch: str) -> None:
    if switch.lower() not in ("", "on", "off"):
        raise UsageError("/thinking takes on or off")
    front = desk.front
    front.shows_reasoning = switch.lower() == "on" if switch else not front.shows_reasoning
    desk.tell(f"Reasoning is {'shown' if front.shows_reasoning else 'hidden'}.")


async def require_model(desk: Desk) -> None:
    if not desk.models.model.name:
        desk.asker("no model is set, so name one with -m or /model")
        await _pick(desk)


def place_names(desk: Desk) -> list[str]:
    return list(dict.fromkeys([*desk.config.profiles, *desk.config.provider, *PRESETS]))


def _moved(desk: Desk, provider: str) -> Choice:
    """A profile of that provider stays in use, with its key."""
    is_there = desk.models.model.provider == provider
    return desk.choice if is_there else Choice(provider, effort=desk.choice.effort)


def _places(desk: Desk) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    in_use = desk.chooser(desk.choice.place).place
    for name in place_names(desk):
        kind = "profile" if name in desk.config.profiles else "provider"
        try:
            there = desk.models.model if name == in_use else desk.chooser(name).endpoint()
            about = " at ".join(filter(None, [there.name, there.where]))
        except UsageError as error:
            about = str(error)
        rows.append((name, kind, f"{about} (in use)" if name == in_use else about))
    return rows


async def _pick(desk: Desk) -> None:
    present = desk.models.model
    rows = await _offered(desk, present)
    if desk.front.asker is None:
        desk.emit(Listed(rows))
        return
    name = await desk.front.asker.pick(Menu("Model", rows, present.name, takes_other=True))
    if name != present.name:
        _announce(desk, await desk.use(desk.choice._replace(model=name)))


async def _offered(desk: Desk, present: Model) -> list[tuple[str, str]]:
    """An endpoint that has no list can still be given a name."""
    windows: dict[str, int | None] = {}
    desk.emit(Progress(f"asking {present.where} for its models"))
    try:
        windows = {each.name: each.context for each in await desk.launcher.list_models(present)}
    except ProviderError as error:
        desk.launcher.warn(f"cannot list the models: {error}")
    if present.name and present.name not in windows:
        windows = {present.name: None} | windows
    return [(name, f"{thousands(size)} context" if size else "") for name, size in windows.items()]


def _announce(desk: Desk, model: Model) -> None:
    where = model.where
    desk.tell(f"Now using {model.name} at {where}." if model.name else f"Now using {where}.")
