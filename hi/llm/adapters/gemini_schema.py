"""Reduces a JSON Schema to the part of OpenAPI that Gemini takes for a tool's parameters.

Gemini refuses a whole request for one keyword that it does not know. What cannot be said in its
terms is left out, so the result allows at least what the original does.
"""

import json
from typing import Any

from hi.llm.messages import Json
from hi.llm.schemas import Schema, SchemaWalk, Trail, both

_KEPT = (
    *("description", "title", "default", "nullable", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
)
_FORMATS = ("date-time", "enum", "int32", "int64", "float", "double")


def reduce_schema(schema: Json) -> Schema:
    return _Reducer(schema).reduce(schema, ())


class _Reducer(SchemaWalk):
    def reduce(self, node: Any, above: Trail) -> Schema:
        if not isinstance(node, dict):
            return {}
        if (trail := self.enter(node, above)) is None:
            return {"type": "object"}
        reduced: Schema = {}
        for base in self.bases(node):
            reduced = both(reduced, self.reduce(base, trail))
        kinds = node.get("type")
        options = node.get("anyOf") or node.get("oneOf")
        if isinstance(kinds, list):
            options, node = [{**node, "type": kind} for kind in kinds], {}
        if options:
            reduced = both(reduced, self._either(options, trail))
        return both(reduced, self._own_keywords(node, trail))

    def _either(self, options: list[Any], trail: Trail) -> Schema:
        reduced = [self.reduce(option, trail) for option in options]
        real = [option for option in reduced if option.get("type") != "null"]
        nullable = {"nullable": True} if len(real) < len(reduced) else {}
        return ({"anyOf": real} if len(real) > 1 else real[0] if real else {}) | nullable

    def _own_keywords(self, node: Json, trail: Trail) -> Schema:
        if node.get("type") == "null":
            return {"type": "null"}
        own = {name: node[name] for name in ("type", *_KEPT) if name in node}
        if node.get("format") in _FORMATS:
            own["format"] = node["format"]
        for bound, step in (("Minimum", 1), ("Maximum", -1)):
            limit: Any = node.get(f"exclusive{bound}")
            if type(limit) in (int, float):
                is_whole = own.get("type") == "integer" and limit == int(limit)
                own[bound.lower()] = limit + step if is_whole else limit

        values = [node["const"]] if "const" in node else node.get("enum", ())
        values = [value for value in values if value is not None]
        if values and all(isinstance(value, str) for value in values):
            own |= {"type": "string", "enum": values}
        elif values:  # Gemini lists only strings
            own["description"] = f"{own.get('description', '')} One of {json.dumps(values)}".strip()

        # Here the keys are the tool's own names, so `const` or `$ref` is no keyword.
        if own.get("type", "object") == "object" and (properties := node.get("properties")):
            own["type"] = "object"
            own["properties"] = {key: self.reduce(each, trail) for key, each in properties.items()}
            if required := [name for name in node.get("required", ()) if name in properties]:
                own["required"] = required
        if own.get("type") == "array":
            own["items"] = self.reduce(node.get("items"), trail)
        return own
