"""What it takes to write out a JSON Schema's references in full, whatever is made of the rest."""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
Trail = tuple[str, ...]
"""An entry for each level above a node: the reference that was followed there, or ""."""

# A few references that share others would grow without bound.
_MOST_NODES = 1000
_DEEPEST = 16


class SchemaWalk:
    def __init__(self, root: object) -> None:
        self._root = root
        self._nodes = 0

    def enter(self, node: Schema, trail: Trail) -> Trail | None:
        """The trail for the node's children. None if it leads in a circle, or too far."""
        self._nodes += 1
        reference = str(node.get("$ref", ""))
        is_circular = bool(reference) and reference in trail
        if is_circular or len(trail) > _DEEPEST or self._nodes > _MOST_NODES:
            return None
        return (*trail, reference)

    def bases(self, node: Schema) -> list[object]:
        """The schemas that hold as well as the node's own keywords."""
        members = node.get("allOf")
        target = [self._target(str(node["$ref"]))] if node.get("$ref") else []
        return target + (members if isinstance(members, list) else [])

    def _target(self, reference: str) -> object:
        """None for a reference to another document, which hi does not fetch."""
        first, *steps = unquote(reference).split("/")
        node = self._root if first == "#" else None
        for step in steps:
            if isinstance(node, list):
                node = {str(at): each for at, each in enumerate(node)}
            key = step.replace("~1", "/").replace("~0", "~")
            node = node.get(key) if isinstance(node, dict) else None
        return node


def both(first: Schema, second: Schema) -> Schema:
    merged = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged
