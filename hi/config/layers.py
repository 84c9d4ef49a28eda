"""Lays one table of settings over another. A key stays with the host that it was written for."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from hi.config.validation import Table

KEY_SETTINGS = ("api_key", "api_key_env")


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> Table:
    merged = dict(lower)
    is_elsewhere = "base_url" in upper and site(upper["base_url"]) != site(lower.get("base_url"))
    is_elsewhere |= isinstance(upper.get("provider"), str) and (
        upper["provider"] != lower.get("provider", upper["provider"])
    )
    if is_elsewhere or any(name in upper for name in KEY_SETTINGS):
        for name in KEY_SETTINGS:
            merged.pop(name, None)
    for name, value in upper.items():
        is_table = isinstance(value, dict) and name in merged
        merged[name] = overlay(merged[name], value) if is_table else value
    return merged


def site(url: object) -> tuple[str, str | None, int] | None:
    """The scheme, host and port of a valid URL."""
    if not isinstance(url, str):
        return None
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
