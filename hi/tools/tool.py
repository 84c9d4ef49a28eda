"""What a tool is, and the short way to declare one whose arguments are checked for it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hi.errors import HiError
from hi.llm.messages import Json, ToolSpec

_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array"}


class ToolError(HiError):
    """The message goes to the model, so it says what to do differently."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    run: Callable[[Json], Awaitable[str]]
    """Takes the call's arguments. Fails by raising any HiError."""
    is_read_only: bool = False
    """It changes nothing outside hi, and hi can vouch for that."""
    may_overlap: bool = False
    """It can run at the same time as others of which this is true."""


@dataclass(frozen=True)
class Parameter:
    name: str
    type: type
    description: str = ""
    required: bool = True
    items: Json | None = None
    """The schema of a list's items, which the tool checks itself."""

    @property
    def schema(self) -> Json:
        schema = {"description": self.description, "items": self.items}
        return {"type": _JSON_TYPES[self.type]} | {k: v for k, v in schema.items() if v}


def declare(
    name: str,
    description: str,
    parameters: Sequence[Parameter],
    function: Callable[..., Awaitable[str]],
    *,
    is_read_only: bool = False,
) -> Tool:
    """`function` takes the parameters by name. The first is the one that says most about a call."""
    schema = {
        "type": "object",
        "properties": {each.name: each.schema for each in parameters},
        "required": [each.name for each in parameters if each.required],
    }

    async def run(arguments: Json) -> str:
        return await function(**_checked(name, parameters, arguments))

    return Tool(ToolSpec(name, description, schema), run, is_read_only, may_overlap=is_read_only)


def _checked(tool: str, parameters: Sequence[Parameter], arguments: Json) -> dict[str, Any]:
    """The arguments that the tool takes. Models add others, and send null for "not given"."""
    checked = {}
    for parameter in parameters:
        value = arguments.get(parameter.name)
        if value is None and not parameter.required:
            continue
        if parameter.type is int and isinstance(value, str) and value.isdecimal():
            value = int(value[:18])
        if type(value) is not parameter.type:
            raise ToolError(f"{tool} needs `{parameter.name}`: {_JSON_TYPES[parameter.type]}")
        if isinstance(value, str) and value.encode(errors="replace").decode() != value:
            raise ToolError(f"`{parameter.name}` holds half of a surrogate pair")
        checked[parameter.name] = value
    return checked
