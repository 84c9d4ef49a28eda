"""The kinds of tool that the Responses API has, each turned into the core's one kind."""

import json
from typing import NamedTuple

from hi.local.apis.common import paragraphs
from hi.local.apis.fields import Fields
from hi.local.apis.openai import read_function
from hi.local.request import Call, Tool

_SEARCH = "tool_search"


class Origin(NamedTuple):
    """A tool as the client knows it."""

    type: str  # function, custom or tool_search
    name: str
    namespace: str


class Toolbox:
    """Both mappings are by the name that the model sees."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.origins: dict[str, Origin] = {}
        self.wants_web_search = False

    def add(self, tool: Fields, namespace: str = "") -> None:
        if str(tool["type"]).startswith("web_search"):
            self.wants_web_search = True
            return
        kind = tool.one_of("type", "function", "custom", "namespace", _SEARCH)
        if kind == "namespace":
            for member in tool.children("tools"):
                self.add(member, tool.need("name", str))
            return
        if kind == _SEARCH:
            tool.one_of("execution", "client")
            plain = read_function(Fields(tool.json | {"name": _SEARCH}, _SEARCH))
        else:
            plain = read_function(tool) if kind == "function" else _custom(tool)
        origin, name = Origin(kind, plain.name, namespace), _flat(namespace, plain.name)
        if self.origins.setdefault(name, origin) != origin:
            tool.reject("name", f"makes a second tool named {name}")
        self.tools[name] = Tool(name, plain.description, plain.parameters)


def name_in(reference: Fields) -> str:
    reference.one_of("type", "function", "custom")
    return _name_of(reference)


def read_call(item: Fields) -> Call:
    id = item.need("call_id", str)
    if item["type"] == "function_call":
        return Call(id, _name_of(item), item.need("arguments", str))
    if item["type"] == "custom_tool_call":
        name, arguments = _name_of(item), {"input": item.need("input", str)}
    else:
        name, arguments = _SEARCH, item["arguments"]
    return Call(id, name, json.dumps(arguments, ensure_ascii=False))


def _name_of(fields: Fields) -> str:
    return _flat(fields.get("namespace", str, ""), fields.need("name", str))


def _flat(namespace: str, name: str) -> str:
    return name if namespace in ("", "functions") else f"{namespace}__{name}"


def _custom(tool: Fields) -> Tool:
    """Open models call only functions, so a tool that takes free text gets one string argument."""
    format, text, rule = tool.child("format"), {"type": "string"}, ""
    if format.one_of("type", "text", "grammar", default="text") == "grammar":
        definition = format.need("definition", str)
        if format.one_of("syntax", "lark", "regex") == "regex":
            text["pattern"] = f"^(?:{definition})$"
        else:
            rule = f"It must follow this Lark grammar:\n{definition.strip()}"
    usage = "Pass the tool's raw text as the argument `input`."
    return Tool(
        tool.need("name", str),
        paragraphs([tool.get("description", str, ""), f"{usage} {rule}".strip()]),
        {
            "type": "object",
            "properties": {"input": text},
            "required": ["input"],
            "additionalProperties": False,
        },
    )
