"""Where hi keeps its files. XDG variables are honoured when they hold an absolute path."""

from collections.abc import Mapping
from pathlib import Path


def cache_dir(env: Mapping[str, str]) -> Path:
    """The folder for what can be made again, such as converted models."""
    base = Path(env.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "hi"
