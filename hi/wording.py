"""How messages put lists, amounts and quoted text."""

import json
import re
from collections.abc import Sequence


def some_of(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(as_name, names[:most])) + more


def as_name(name: str) -> str:
    """A name with a line break is quoted, so that it cannot pass for two."""
    return name if len(f"{name}.".splitlines()) == 1 else json.dumps(name)


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


def thousands(count: int) -> str:
    if count < 1000:
        return str(count)
    if count < 100_000:
        return f"{count / 1000:.1f}k"
    return f"{count / 1000:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"


def in_bytes(size: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return counted(size, "byte")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def start_of(text: str, most: int = 60) -> str:
    """On one line."""
    line = " ".join(text[: 10 * most].split())
    return line if len(line) <= most else f"{line[: most - 3]}..."


def fenced(text: str, language: str = "") -> str:
    """As a block of Markdown, which nothing in `text` can close."""
    fence = "`" + max(re.findall("```+", text), key=len, default="``")
    return f"{fence}{language}\n{text}\n{fence}"
