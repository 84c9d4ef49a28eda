"""The form that adds a profile to the config, or changes one."""

import re
from collections.abc import Callable
from pathlib import Path

from hi.commands.desk import Desk
from hi.commands.front import Dismissed, Field
from hi.config import files
from hi.config.editing import edit_config
from hi.config.layers import KEY_SETTINGS, site
from hi.config.paths import user_config_file
from hi.config.presets import PRESETS
from hi.config.schema import Profile
from hi.config.trust import TrustStore, split
from hi.config.validation import KeyPath, Table, check_one, plain_key
from hi.errors import UsageError

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_NO_FORM = "edit the config file, and say /reload"


async def add(desk: Desk) -> None:
    def check_name(name: str) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name) or name.lower() in ("add", "edit"):
            raise UsageError("the name must be one word, and not add or edit")
        if name.lower() in desk.config.profiles:
            raise UsageError(f"there is a profile {name} already")

    path = _config_files(desk)[-1]
    fields = [Field("Name", check=check_name), *_fields(desk, path, {})]
    name, *values = await desk.asker(_NO_FORM).fill("New profile", fields)
    await _save(desk, path, name.lower(), {}, values)
    desk.tell(f"Saved in {path}. To use it: /provider {name.lower()}")


async def edit(desk: Desk, name: str) -> None:
    if name not in desk.config.profiles:
        known = ", ".join(desk.config.profiles) or "none; see /provider add"
        raise UsageError(f"there is no profile `{name}` to edit; there are: {known}")
    found = ((path, _as_written(desk, path, name)) for path in _config_files(desk))
    path, old = next(((path, old) for path, old in found if old), (_config_files(desk)[-1], {}))
    title = f"Profile {name}, in {path}"
    values = await desk.asker(_NO_FORM).fill(title, _fields(desk, path, old))
    await _save(desk, path, name, old, values)
    desk.tell(f"Saved in {path}.")
    if desk.chooser(desk.choice.place).place == name:
        await desk.use(desk.choice._replace(model=""))


def _fields(desk: Desk, path: Path, old: Table) -> list[Field]:
    def check_key(key: str) -> None:
        if key and _is_projects(desk, path) and not _VARIABLE.fullmatch(key):
            raise UsageError(f"{path.name} may be shared, so give a $VARIABLE and not the key")

    def checker(setting: str, label: str) -> Callable[[str], object]:
        return lambda value: (
            value and "${" not in value and check_one(Profile, setting, value, label)
        )

    provider = _provider_of(desk, old)
    providers = list(dict.fromkeys([*PRESETS, *desk.config.provider, provider]))
    has_key = bool(old.keys() & KEY_SETTINGS)
    blank_key = "the one that is saved" if has_key else "the provider's variable"
    return [
        Field("Provider", provider, choices=providers),
        Field("Model", old.get("model", ""), "blank: pick one later"),
        Field(
            "Base URL",
            old.get("base_url", ""),
            "blank: the provider's",
            check=checker("base_url", "the URL"),
        ),
        Field(
            "API key", "", f"or a $VARIABLE; blank: {blank_key}", is_secret=True, check=check_key
        ),
    ]


async def _save(desk: Desk, path: Path, name: str, old: Table, values: list[str]) -> None:
    provider, model, url, key = values
    new: Table = {"provider": provider, "model": model or None, "base_url": url or None}
    if variable := _VARIABLE.fullmatch(key):
        new |= {"api_key": None, "api_key_env": variable[1]}
    elif key:
        new |= {"api_key": key, "api_key_env": None}
    elif old.keys() & KEY_SETTINGS and _has_moved(desk, old, provider, url):
        question = "Remove the saved key, and save?"
        if not await desk.agrees(question, "The key was given for another host.", otherwise=""):
            raise Dismissed
        new |= dict.fromkeys(KEY_SETTINGS)
    changes: dict[KeyPath, object] = {
        ("profiles", name, setting): value
        for setting, value in new.items()
        if value != old.get(setting)
    }
    launcher = desk.launcher
    edit_config(path, changes, launcher.env, launcher.root if _is_projects(desk, path) else None)
    await launcher.load()


def _provider_of(desk: Desk, old: Table) -> str:
    inherits = old and "base_url" not in old
    return str(
        old.get("provider") or (inherits and desk.config.default.get("provider")) or "openai"
    )


def _has_moved(desk: Desk, old: Table, provider: str, url: str) -> bool:
    was = old.get("base_url", "")
    is_elsewhere = url != was and ("${" in url + was or site(url) != site(was))
    return is_elsewhere or provider != _provider_of(desk, old)


def _config_files(desk: Desk) -> list[Path]:
    """The strongest first, and the user's own last."""
    launcher = desk.launcher
    if launcher.options.config:
        return [launcher.root / launcher.options.config]
    project = (launcher.root / name for name in reversed(files.PROJECT_FILES))
    return [*project, user_config_file(launcher.env)]


def _is_projects(desk: Desk, path: Path) -> bool:
    return path in _config_files(desk)[:-1]


def _as_written(desk: Desk, path: Path, name: str) -> Table:
    """With no variable filled in, so that none is saved in place of its name."""
    table = files.parse(path, files.read(path)) if path.is_file() else {}
    store = TrustStore(desk.launcher.root, desk.launcher.env)
    if _is_projects(desk, path) and not store.trusts(split(path, table)[1]):
        return {}
    for key in ("profiles", name):
        table = next((v for k, v in table.items() if plain_key(k) == plain_key(key)), {})
    return {plain_key(setting): value for setting, value in table.items()}
