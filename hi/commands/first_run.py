"""Helps a new user to a model, out of what this machine already has, and saves the choice."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import trio

from hi.agent.launch import Launcher
from hi.commands.events import Told
from hi.commands.front import Asker, Dismissed, Field, Menu
from hi.config import presets
from hi.config.choice import Chooser, UnusableKey
from hi.config.editing import edit_config
from hi.config.files import PROJECT_FILES
from hi.config.paths import user_config_file
from hi.config.schema import Profile
from hi.config.validation import KeyPath, Table, check_one
from hi.errors import HiError, UsageError
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.shelf import suggested_model
from hi.wording import counted, in_bytes

_VENDORS: dict[str, tuple[str, Table]] = {
    "Anthropic": (presets.ANTHROPIC_URL, {"provider": "anthropic"}),
    "OpenAI": (presets.OPENAI_URL, {"provider": "openai", "base_url": presets.OPENAI_URL}),
    "OpenRouter": (
        presets.OPENROUTER_URL,
        {"provider": "openai", "base_url": presets.OPENROUTER_URL},
    ),
    "Google": (presets.GOOGLE_URL, {"provider": "google"}),
    "pipenetwork": (presets.PIPENETWORK_URL, {"provider": "pipenetwork"}),
}
_OLLAMA_SECONDS = 1
_HOSTED = "a hosted model, with a key that I will paste"
_OWN_SERVER = "a server of my own"


class FirstRun(NamedTuple):
    launcher: Launcher
    asker: Asker
    emit: Callable[[Told], None]

    async def run_if_new(self) -> None:
        if self.launcher.options.config or self.launcher.chooser().is_anything_chosen:
            return
        self.emit(Told("No model is set up yet. Which would you like to use?"))
        offers = await self._offers()
        menu = Menu("Choice", [(each,) for each in (*offers, _HOSTED, _OWN_SERVER)])
        while True:
            chosen = await self.asker.pick(menu)
            try:
                settings = dict(offers.get(chosen) or await self._ask_for(chosen == _HOSTED))
                if "model" not in settings:
                    settings["model"] = await self._pick_model(settings)
                break
            except (ProviderError, UnusableKey) as error:
                self.emit(Told(str(error), "error"))
            except Dismissed:
                continue  # back to the menu, where it leaves

        path = user_config_file(self.launcher.env)
        changes: dict[KeyPath, str] = {("default", key): value for key, value in settings.items()}
        if "profile" in settings:
            changes = {("default_profile",): settings["profile"]}
        edit_config(path, changes, self.launcher.env)
        self.emit(Told(f"Saved in {path}."))
        await self.launcher.load()

    async def _offers(self) -> dict[str, Table]:
        env = self.launcher.env
        # A project's profile would be unknown in every other folder.
        has_project_file = any((self.launcher.root / name).exists() for name in PROJECT_FILES)
        offers: dict[str, Table] = {
            f"the profile {name}": {"profile": name, "model": profile["model"]}
            for name, profile in self.launcher.config.profiles.items()
            if "model" in profile and not has_project_file
        }
        for vendor, (url, settings) in _VENDORS.items():
            if variable := next((v for v in presets.vendor_variables(url) if env.get(v)), None):
                offers[f"{vendor}, with the key in {variable}"] = settings
        with suppress(HiError), trio.move_on_after(_OLLAMA_SECONDS):
            if names := await self._list({"provider": "ollama"}):
                count = counted(len(names), "model")
                offers[f"Ollama, which is running and has {count}"] = {"provider": "ollama"}
        return offers | await self._local_offer()

    async def _local_offer(self) -> dict[str, Table]:
        """The engine knows how much memory there is. If it cannot run, it is not offered."""
        try:
            name, size = await suggested_model(self.launcher.env)
        except ProviderError:
            return {}
        cost = f"a download of {in_bytes(size)}" if size else "downloaded"
        return {f"on this machine: {name}, {cost}": {"provider": presets.ENGINE, "model": name}}

    async def _ask_for(self, is_hosted: bool) -> Table:
        if is_hosted:
            vendor = await self.asker.pick(Menu("Service", [(name,) for name in _VENDORS]))
            settings = _VENDORS[vendor][1]
            (key,) = await self.asker.fill(vendor, [Field("API key", is_secret=True, check=_given)])
        else:
            fields = [
                Field("Base URL", hint="such as http://localhost:8080/v1", check=_as_url),
                Field("API key", hint="blank: none", is_secret=True),
            ]
            url, key = await self.asker.fill("Your server", fields)
            settings = {"provider": "openai", "base_url": _as_url(url)}
        self.launcher.keys.add(key)
        return settings | {"api_key": key} if key else settings

    async def _pick_model(self, settings: Table) -> str:
        """Raises ProviderError if the endpoint cannot be used. One with no list still can."""
        names: list[str] = []
        try:
            names = await self._list(settings)
        except ProviderError as error:
            if error.kind in (ErrorKind.AUTH, ErrorKind.NETWORK):
                raise
        return await self.asker.pick(Menu("Model", [(name,) for name in names], takes_other=True))

    async def _list(self, settings: Table) -> list[str]:
        # HI_API_KEY is for the endpoint that is chosen, and these are only being looked at.
        env = {name: value for name, value in self.launcher.env.items() if name != "HI_API_KEY"}
        model = Chooser(self.launcher.config, env, settings).endpoint()
        return [info.name for info in await self.launcher.list_models(model)]


def _as_url(text: str) -> str:
    return str(check_one(Profile, "base_url", text, "the URL"))


def _given(key: str) -> None:
    if not key:
        raise UsageError("the service needs a key")
