"""Runs a model's calls. Whatever goes wrong with one is a result that the model can act on."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from hi.config.schema import Config
from hi.errors import HiError
from hi.llm.messages import ToolCall, ToolResult
from hi.tools.tool import Tool, ToolError
from hi.workspace.workspace import Workspace

Confirm = Callable[[str], Awaitable[bool]]
"""Shows the user what is about to happen, and returns whether they allow it."""


class Toolbox:
    def __init__(
        self,
        workspace: Workspace,
        tools: Iterable[Tool],
        config: Config,
        confirm: Confirm | None = None,
    ) -> None:
        self._workspace = workspace
        self._tools = {tool.spec.name: tool for tool in tools}
        self.specs = tuple(tool.spec for tool in self._tools.values())

    def subject(self, call: ToolCall) -> str:
        """What the call is about, for people: its path or its command."""
        tool = self._tools.get(call.name)
        first = next(iter(tool.spec.schema.get("properties", ())), "") if tool else ""
        return str(call.arguments.get(first, ""))

    def paths(self, call: ToolCall) -> list[Path]:
        """The real paths that a file tool's call touches. None, if the call makes no sense."""
        name = call.arguments.get("path")
        is_valid = call.name in self._tools and isinstance(name, str) and "\0" not in name
        return [self._workspace.resolve(str(name))] if is_valid else []

    def is_read_only(self, call: ToolCall) -> bool:
        return call.name not in self._tools or self._tools[call.name].is_read_only

    def may_overlap(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].may_overlap

    async def run(self, call: ToolCall) -> ToolResult:
        try:
            tool = self._tools.get(call.name)
            if tool is None:
                offered = ", ".join(self._tools) or "none"
                raise ToolError(f"there is no such tool; you have {offered}")
            if call.defect:
                raise ToolError(f"the call was not run: {call.defect}. Send it again, or in parts")
            text = await tool.run(call.arguments)
        except HiError as error:
            return ToolResult(call.id, f"Error: {error}", is_error=True)
        return ToolResult(call.id, text)
