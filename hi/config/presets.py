"""The endpoints that need no config, and the variables in which their vendors keep keys."""

from collections.abc import Mapping

from hi.config.layers import site
from hi.config.model import Wire
from hi.config.schema import Endpoint
from hi.config.validation import Url

ENGINE = "local"

OPENROUTER_URL = Url("https://openrouter.ai/api/v1")
OPENAI_URL = Url("https://api.openai.com/v1")
ANTHROPIC_URL = Url("https://api.anthropic.com/v1")
GOOGLE_URL = Url("https://generativelanguage.googleapis.com/v1beta")
PIPENETWORK_URL = Url("https://api.pipenetwork.ai/v1")

PRESETS: Mapping[str, Endpoint] = {
    "openai": {},  # OpenRouter or OpenAI, by the key
    "anthropic": {"protocol": Wire.ANTHROPIC, "base_url": ANTHROPIC_URL},
    "google": {"protocol": Wire.GOOGLE, "base_url": GOOGLE_URL},
    "pipenetwork": {"base_url": PIPENETWORK_URL, "models": ("ipop/coder-balanced",)},
    "ollama": {"protocol": Wire.OLLAMA},  # wherever OLLAMA_HOST says
    ENGINE: {},
}

VENDOR_VARIABLES: Mapping[str, tuple[str, ...]] = {
    OPENROUTER_URL: ("OPENROUTER_API_KEY",),
    OPENAI_URL: ("OPENAI_API_KEY",),
    ANTHROPIC_URL: ("ANTHROPIC_API_KEY",),
    GOOGLE_URL: ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    PIPENETWORK_URL: ("PIPENETWORK_API_KEY",),
    "https://ollama.com": ("OLLAMA_API_KEY",),
}


def vendor_variables(url: str) -> tuple[str, ...]:
    """The variables whose keys belong to `url`. Only a vendor's own host has any, over HTTPS."""
    return next((names for home, names in VENDOR_VARIABLES.items() if site(home) == site(url)), ())


def vendor_key(url: str, env: Mapping[str, str]) -> str | None:
    return next(filter(None, (env.get(name, "").strip() for name in vendor_variables(url))), None)


def protocol_of(url: str) -> Wire:
    """The protocol of an endpoint that was given none."""
    # OpenAI's newer models take tools only through Responses.
    native = {site(OPENAI_URL): Wire.RESPONSES, site(ANTHROPIC_URL): Wire.ANTHROPIC}
    return Wire.GOOGLE if url.rstrip("/") == GOOGLE_URL else native.get(site(url), Wire.OPENAI)


def home_of(protocol: Wire | None, key: str | None, env: Mapping[str, str]) -> str:
    """The URL of an endpoint that was given none."""
    match protocol:
        case Wire.ANTHROPIC:
            return ANTHROPIC_URL
        case Wire.GOOGLE:
            return GOOGLE_URL
        case Wire.OLLAMA:
            return _ollama_url(env.get("OLLAMA_HOST", "").strip() or "127.0.0.1")
        case Wire.RESPONSES:
            return OPENAI_URL
    key = key or vendor_key(OPENROUTER_URL, env) or vendor_key(OPENAI_URL, env) or ""
    is_openais = key == vendor_key(OPENAI_URL, env) or key.startswith(("sk-proj-", "sk-svcacct-"))
    return OPENAI_URL if is_openais else OPENROUTER_URL


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is a URL, `host`, `host:port` or `:port`."""
    if "://" in host:
        return host
    host = f"127.0.0.1{host}" if host.startswith(":") else host.rstrip("/")
    return f"http://{host}" if host.rpartition(":")[2].isdecimal() else f"http://{host}:11434"
