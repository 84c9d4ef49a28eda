"""Every API key that hi knows of, so that none is shown, stored, or passed to another program."""

from collections.abc import Iterable, Mapping

from hi.config.presets import VENDOR_VARIABLES
from hi.config.schema import Config

HIDDEN = "[hidden key]"

_VARIABLES = frozenset(["HI_API_KEY", *(n for names in VENDOR_VARIABLES.values() for n in names)])


class Keys:
    def __init__(self, values: Iterable[object] = ()) -> None:
        self._values: list[str] = []
        self.add(*values)

    def add(self, *values: object) -> None:
        found = {value.strip() for value in values if isinstance(value, str)}
        # The longest first, in case one is the start of another.
        self._values = sorted({*self._values, *filter(is_secret, found)}, key=len, reverse=True)

    def collect(self, config: Config, env: Mapping[str, str]) -> None:
        """Add the keys of every endpoint, in use or not."""
        self.add(*(env.get(name) for name in _VARIABLES))
        for entry in (config.default, *config.provider.values(), *config.profiles.values()):
            self.add(entry.get("api_key"), env.get(entry.get("api_key_env", "")))

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return text

    def scrub(self, env: Mapping[str, str]) -> dict[str, str]:
        """`env` as a child process may see it."""
        return {
            name: value
            for name, value in env.items()
            if name not in _VARIABLES and self.hide(value) == value
        }


def is_secret(key: str) -> bool:
    """Servers that need no key are given words like "local". Hiding those would garble text."""
    return len(key) >= (8 if any(map(str.isdigit, key)) else 12)
