"""Declares tools, and runs a model's calls to them once the arguments have been checked."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hi.errors import HiError
from hi.llm.messages import ToolCall, ToolResult, ToolSpec
from hi.workspace.workspace import Workspace

_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}


class ToolError(HiError):
    """The message goes to the model, so it says what to do differently."""


@dataclass(frozen=True)
class Parameter:
    name: str
    type: type
    description: str
    required: bool = True


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: tuple[Parameter, ...]
    """The first is the one that says most about a call, such as its path."""
    run: Callable[..., Awaitable[str]]
    """Takes the workspace, then the parameters by name. Fails by raising any HiError."""
    is_read_only: bool = False

    @property
    def spec(self) -> ToolSpec:
        schema = {
            "type": "object",
            "properties": {
                each.name: {"type": _JSON_TYPES[each.type], "description": each.description}
                for each in self.parameters
            },
            "required": [each.name for each in self.parameters if each.required],
        }
        return ToolSpec(self.name, self.description, schema)


class Toolbox:
    def __init__(self, workspace: Workspace, tools: Iterable[Tool]) -> None:
        self._workspace = workspace
        self._tools = {tool.name: tool for tool in tools}
        self.specs = tuple(tool.spec for tool in self._tools.values())

    def subject(self, call: ToolCall) -> str:
        """What the call is about, for people: its path or its command."""
        tool = self._tools.get(call.name)
        return str(call.arguments.get(tool.parameters[0].name, "")) if tool else ""

    async def run(self, call: ToolCall) -> ToolResult:
        try:
            tool = self._tools.get(call.name)
            if tool is None:
                raise ToolError(
                    f"there is no such tool; you have {', '.join(self._tools) or 'none'}"
                )
            if call.defect:
                raise ToolError(f"the call was not run: {call.defect}. Send it again, or in parts")
            text = await tool.run(self._workspace, **_checked(tool, call.arguments))
        except HiError as error:
            return ToolResult(call.id, f"Error: {error}", is_error=True)
        return ToolResult(call.id, text)


def _checked(tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that the tool takes. Models add others, and send null for "not given"."""
    checked = {}
    for parameter in tool.parameters:
        value = arguments.get(parameter.name)
        if value is None and not parameter.required:
            continue
        if parameter.type is int and isinstance(value, str) and value.isdecimal():
            value = int(value[:18])
        if type(value) is not parameter.type:
            raise ToolError(f"{tool.name} needs `{parameter.name}`: {_JSON_TYPES[parameter.type]}")
        if isinstance(value, str) and value.encode(errors="replace").decode() != value:
            raise ToolError(f"`{parameter.name}` holds half of a surrogate pair")
        checked[parameter.name] = value
    return checked
