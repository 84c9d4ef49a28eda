"""Helps a new user to a model, out of what this machine already has, and saves the choice."""

from contextlib import suppress
from dataclasses import dataclass

import trio

from hi.agent.launch import Launcher
from hi.config import presets
from hi.config.choice import Chooser, UnusableKey
from hi.config.editing import edit_config
from hi.config.files import PROJECT_FILES
from hi.config.paths import user_config_file
from hi.config.schema import Profile
from hi.config.validation import KeyPath, Table, check_one
from hi.errors import HiError, UsageError
from hi.llm.errors import ErrorKind, ProviderError
from hi.ui.questions import Questions

_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_LOCAL_SIZE = "3.4 GB"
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
_LIST_SECONDS = 15
_MOST_SHOWN = 20


@dataclass(frozen=True)
class FirstRun:
    launcher: Launcher
    questions: Questions

    async def run(self) -> None:
        screen = self.questions.screen
        screen.line("No model is set up yet. Which would you like to use?")
        offers = await self._offers()
        choices = [*offers, "a hosted model, with a key that I will paste", "a server of my own"]
        while True:
            chosen = await self.questions.choose("Choice", choices)
            settings = await self._settings(list(offers.values()), chosen)
            try:
                if "model" not in settings:
                    settings["model"] = await self._pick_model(settings)
                break
            except (ProviderError, UnusableKey) as error:
                screen.line(str(error), "red")

        path = user_config_file(self.launcher.env)
        changes: dict[KeyPath, str] = {("default", key): value for key, value in settings.items()}
        if "profile" in settings:
            changes = {("default_profile",): settings["profile"]}
        edit_config(path, changes, self.launcher.env)
        screen.line(f"Saved in {path}.", "green")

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
                count = "1 model" if len(names) == 1 else f"{len(names)} models"
                offers[f"Ollama, which is running and has {count}"] = {"provider": "ollama"}
        local = f"a small model on this machine: {_LOCAL_MODEL}, a download of {_LOCAL_SIZE}"
        return offers | {local: {"provider": presets.ENGINE, "model": _LOCAL_MODEL}}

    async def _settings(self, offers: list[Table], chosen: int) -> Table:
        if chosen < len(offers):
            return dict(offers[chosen])
        is_hosted = chosen == len(offers)
        if is_hosted:
            vendor = await self.questions.choose("Service", list(_VENDORS))
            settings = dict(list(_VENDORS.values())[vendor][1])
        else:
            settings = {"provider": "openai", "base_url": await self._ask_url()}
        prompt = "API key (not shown):" if is_hosted else "API key (not shown; Enter for none):"
        while not (key := await self.questions.ask(prompt, is_secret=True)) and is_hosted:
            pass
        self.launcher.keys.add(key)
        return settings | {"api_key": key} if key else settings

    async def _ask_url(self) -> str:
        while True:
            answer = await self.questions.ask("Base URL, such as http://localhost:8080/v1:")
            try:
                return str(check_one(Profile, "base_url", answer, "It"))
            except UsageError as error:
                self.questions.screen.line(f"{error}.", "yellow")

    async def _pick_model(self, settings: Table) -> str:
        """Raises ProviderError if the endpoint cannot be used. One with no list still can."""
        names: list[str] = []
        try:
            with trio.move_on_after(_LIST_SECONDS):
                names = await self._list(settings)
        except ProviderError as error:
            if error.kind in (ErrorKind.AUTH, ErrorKind.NETWORK):
                raise
        shown = names
        while shown:
            self.questions.list(shown[:_MOST_SHOWN])
            if more := len(shown[_MOST_SHOWN:]):
                self.questions.screen.line(f"      and {more} more", "dim")
            answer = await self.questions.ask("Model (a number, or words to search for) [1]") or "1"
            if answer in map(str, range(1, len(shown[:_MOST_SHOWN]) + 1)):
                return shown[int(answer) - 1]
            if answer in names:
                return answer
            found = [n for n in names if all(word in n.lower() for word in answer.lower().split())]
            if not found:
                self.questions.screen.line("No model has that in its name.", "yellow")
            shown = found or names
        while not (name := await self.questions.ask("The model's name:")):
            pass
        return name

    async def _list(self, settings: Table) -> list[str]:
        # HI_API_KEY is for the endpoint that is chosen, and these are only being looked at.
        env = {name: value for name, value in self.launcher.env.items() if name != "HI_API_KEY"}
        model = Chooser(self.launcher.config, env, settings).endpoint()
        async with self.launcher.connect(model) as provider:
            return [info.name for info in await provider.list_models()]
