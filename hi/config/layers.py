"""Lays one table of settings over another. A key stays with the host that it was written for."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from hi.config.validation import Table

KEY_SETTINGS = ("api_key", "api_key_env")
PLACE_SETTINGS = ("provider", "base_url", "protocol")

# A project can tighten these, and cannot lift them.
_RULES = (("permission", "deny"), ("permission", "ask"))
_LIMITS = (("agent", "max_turns"), ("verify", "max_rounds"))


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> Table:
    merged = dict(lower)
    is_elsewhere = "base_url" in upper and site(upper["base_url"]) != site(lower.get("base_url"))
    if is_elsewhere or upper.keys() & KEY_SETTINGS:
        for name in KEY_SETTINGS:
            merged.pop(name, None)
    for name, value in upper.items():
        is_table = isinstance(value, dict) and name in merged
        merged[name] = overlay(merged[name], value) if is_table else value
    return merged


def overlay_file(lower: Table, upper: Table) -> Table:
    """A choice that says where its model is takes nothing from the choice that it replaces."""
    merged = overlay(lower, upper)
    default = upper.get("default", {})
    if default.keys() & PLACE_SETTINGS:
        merged["default"] = default
    if default.keys() & {*PLACE_SETTINGS, "model"} and "default_profile" not in upper:
        merged.pop("default_profile", None)
    for section in ("profiles", "mcp"):
        for name, entry in upper.get(section, {}).items():
            if section == "mcp" or entry.keys() & PLACE_SETTINGS:
                merged[section][name] = entry

    for section, key in (*_RULES, *_LIMITS):
        both = [table.get(section, {}).get(key) for table in (lower, upper)]
        if all(isinstance(each, tuple | int) for each in both):
            merged[section][key] = both[0] + both[1] if (section, key) in _RULES else min(both)
    return merged


def endpoints_in(settings: Table) -> list[Table]:
    named = (*settings.get("provider", {}).values(), *settings.get("profiles", {}).values())
    return [settings.get("default", {}), *named]


def site(url: object) -> tuple[str, str | None, int] | None:
    """The scheme, host and port of a valid URL."""
    if not isinstance(url, str):
        return None
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
