"""Rewrites a tool's input schema in the plain JSON Schema that every model's API takes.

An API refuses the whole request for one schema that it dislikes, and Ollama shows the model nothing
of a `$ref`. So references are written out, the top is one object, and only well-formed keywords of
a known list stay. The result may allow more than the original; the server checks each call anyway.
"""

import math
from collections.abc import Callable
from typing import Any

from hi.llm.schemas import Schema, SchemaWalk, Trail, both

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | bool | None) or _is_number(value)


# Not `pattern`: the dialects of regular expressions differ, and an API refuses what it cannot read.
_KEPT: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("description", "format", "x-mcp-header"), _is_text),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    "default": _is_scalar,
    "enum": lambda values: bool(_list(values)) and all(map(_is_scalar, values)),
}


def plain_schema(schema: object) -> Schema:
    top = _Rewriter(schema).rewrite(schema, ())
    properties = _all_properties(top)
    required = {"required": top["required"]} if "required" in top else {}
    return {"type": "object", "properties": properties} | required


def _all_properties(schema: Schema) -> Schema:
    """Its own and those of its alternatives, which neither OpenAI nor Anthropic allows on top."""
    choices: dict[str, list[Schema]] = {}
    for option in schema.get("anyOf", ()):
        for name, each in _all_properties(option).items():
            if each not in choices.setdefault(name, []):
                choices[name].append(each)
    offered = {name: {"anyOf": each} if each[1:] else each[0] for name, each in choices.items()}
    return offered | _table(schema.get("properties"))


class _Rewriter(SchemaWalk):
    def rewrite(self, node: object, above: Trail) -> Schema:
        if not isinstance(node, dict) or (trail := self.enter(node, above)) is None:
            return {}
        schema: Schema = {}
        for base in self.bases(node):
            schema = both(schema, self.rewrite(base, trail))
        schema = both(schema, self._own_keywords(node, trail))
        names = _all_properties(schema)
        if required := [name for name in schema.pop("required", ()) if name in names]:
            schema["required"] = required
        return schema

    def _own_keywords(self, node: Schema, trail: Trail) -> Schema:
        if "const" in node:
            node = node | {"enum": [node["const"]]}
        written = _list(node.get("type")) or [node.get("type")]
        types = [kind for kind in _TYPES if kind in (str(each).lower() for each in written)]
        own: Schema = {"type": types if types[1:] else types[0]} if types else {}
        own |= {key: node[key] for key, fits in _KEPT.items() if key in node and fits(node[key])}

        if options := _list(node.get("anyOf")) or _list(node.get("oneOf")):
            own["anyOf"] = [self.rewrite(option, trail) for option in options]
        if properties := _table(node.get("properties")):
            own["properties"] = {
                name: self.rewrite(each, trail)
                for name, each in properties.items()
                if each is not False
            }
        if required := [name for name in _list(node.get("required")) if isinstance(name, str)]:
            own["required"] = list(dict.fromkeys(required))
        if others := _table(node.get("additionalProperties")):
            own["additionalProperties"] = self.rewrite(others, trail)
        if "array" in types:  # OpenAI refuses an array without `items`
            places = _list(node.get("prefixItems")) or _list(node.get("items"))
            own["items"] = self.rewrite({"anyOf": places} if places else node.get("items"), trail)
        return own


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _table(value: object) -> Schema:
    return value if isinstance(value, dict) else {}
