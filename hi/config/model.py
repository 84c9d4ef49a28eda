"""Which model to ask, where, and with what key: flags first, then the environment.

A vendor's key goes to that vendor's host and nowhere else.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from urllib.parse import urlsplit

from hi.errors import UsageError

OPENROUTER_URL = "https://openrouter.ai/api/v1"
OPENAI_URL = "https://api.openai.com/v1"

_VENDOR_KEYS = {"openrouter.ai": "OPENROUTER_API_KEY", "api.openai.com": "OPENAI_API_KEY"}

_KEY_VARIABLES = {
    "HI_API_KEY",
    "ANTHROPIC_API_KEY",
    "GEMINI_API_KEY",
    "OLLAMA_API_KEY",
    "PIPENETWORK_API_KEY",
    *_VENDOR_KEYS.values(),
}

_NO_MODEL = """\
no model is set. Choose one with -m or HI_MODEL:
  on this machine:  hi --provider local -m HuggingFaceTB/SmolLM2-1.7B-Instruct "..."
  on OpenRouter:    OPENROUTER_API_KEY=... hi -m anthropic/claude-sonnet-4 "..."
  on your server:   hi --base-url http://localhost:11434/v1 -m qwen2.5-coder "...\""""


class ProviderName(StrEnum):
    OPENAI = "openai"
    LOCAL = "local"


@dataclass(frozen=True)
class LocalModel:
    """A model for the built-in engine. `name` is `REPO[:QUANT]` or a GGUF file."""

    name: str


@dataclass(frozen=True)
class RemoteModel:
    """A model behind an OpenAI-compatible URL."""

    name: str
    base_url: str
    url_is_preset: bool
    api_key: str | None = field(repr=False)


ModelChoice = LocalModel | RemoteModel


def choose_model(
    env: Mapping[str, str],
    *,
    provider: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
) -> ModelChoice:
    """Settle the flags against `env`. Raises UsageError if they name no usable model."""
    name = model or env.get("HI_MODEL")
    if not name:
        raise UsageError(_NO_MODEL)

    url = base_url or env.get("HI_BASE_URL")
    # llama.cpp's server names its models after their files, so a URL can outrank the suffix.
    is_gguf = name.lower().endswith(".gguf") and not base_url and (not url or Path(name).is_file())
    if provider == ProviderName.LOCAL or (provider is None and is_gguf):
        if base_url:
            raise UsageError("--provider local runs the model itself; drop it or --base-url")
        return LocalModel(name)

    key = api_key or env.get("HI_API_KEY")
    if url:
        return RemoteModel(name, url.strip(), False, _checked(key or _vendor_key(url, env)))

    only_openai = env.get("OPENAI_API_KEY") and not (key or env.get("OPENROUTER_API_KEY"))
    url = OPENAI_URL if only_openai else OPENROUTER_URL
    key = _checked(key or _vendor_key(url, env))
    if not key:
        raise UsageError(
            "no API key: set OPENROUTER_API_KEY or OPENAI_API_KEY, "
            "or use --base-url or --provider local"
        )
    return RemoteModel(name, url, True, key)


def without_keys(env: Mapping[str, str]) -> dict[str, str]:
    """`env` as a child process may see it."""
    return {name: value for name, value in env.items() if name not in _KEY_VARIABLES}


def _vendor_key(url: str, env: Mapping[str, str]) -> str | None:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return None
    variable = _VENDOR_KEYS.get(parts.hostname or "")
    return env.get(variable) if variable and parts.scheme == "https" else None


def _checked(key: str | None) -> str | None:
    """The key as a header can carry it. The HTTP library's own complaint would quote it."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("the API key holds a line break or a non-ASCII character; copy it again")
    return key or None
