"""Names that every model's API accepts, for things that a server may call anything."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

Key = TypeVar("Key")

_LONGEST = 64
_HASH_DIGITS = 8


def safe_names(wanted: Mapping[Key, str], taken: Collection[str] = ()) -> dict[Key, str]:
    """A distinct name for each key, whatever their order: the wanted one, as far as that can be.

    A name that is too long, taken, or wanted twice ends in a hash of its key.
    """
    plain = {key: _plain(name) for key, name in wanted.items()}
    rivals = Counter([*plain.values(), *taken])
    # One that needed no change keeps its name when `doc.get` turns up beside `doc_get`.
    exact_rivals = Counter([*wanted.values(), *taken])
    names = {}
    for key, name in plain.items():
        is_free = (exact_rivals if name == wanted[key] else rivals)[name] == 1
        names[key] = name if is_free and len(name) <= _LONGEST else _hashed(name, key)
    return names


def _plain(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", "".join(letters))
    return plain if re.match(r"[A-Za-z_]", plain) else f"_{plain}"  # as Gemini demands


def _hashed(name: str, key: object) -> str:
    digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:_HASH_DIGITS]
    return f"{name[: _LONGEST - _HASH_DIGITS - 1]}_{digest}"
