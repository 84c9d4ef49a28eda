"""Offers the tools of all MCP servers as hi's own, without waiting for a server where it can."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio

from hi.llm.messages import Json, ToolSpec
from hi.llm.network import Network
from hi.tools.mcp.link import Link, State
from hi.tools.mcp.listings import Listed
from hi.tools.mcp.names import safe_names
from hi.tools.mcp.server import Server
from hi.tools.tool import Tool
from hi.workspace.workspace import Workspace

__all__ = ["Hub", "State", "Status", "open_mcp"]

# Every request carries every description, and some servers put a manual there.
_DESCRIPTION_CHARS = 4000


@dataclass(frozen=True)
class Status:
    name: str
    state: State
    tool_count: int
    problem: str = ""


class Hub:
    def __init__(self, links: Sequence[Link], taken: Collection[str]) -> None:
        self._links = links
        self._taken = frozenset(taken)

    @property
    def status(self) -> list[Status]:
        return [
            Status(link.server.name, link.state, len(link.listed), link.problem)
            for link in self._links
        ]

    async def settle(self) -> None:
        """Wait until every server is connected or has failed."""
        for link in self._links:
            await link.settle()

    async def tools(self) -> list[Tool]:
        """The same each time, unless a server has changed its list or is gone for good.

        It waits only for a server whose tools hi has never seen. A call waits for its own server.
        """
        for link in self._links:
            await link.wait_for_listing()
        offered = {
            (link.server.name, each.name): (link, each)
            for link in self._links
            for each in link.listed
        }
        names = safe_names({key: "_".join(key) for key in offered}, self._taken)
        return [_tool(names[key], link, listed) for key, (link, listed) in offered.items()]


@asynccontextmanager
async def open_mcp(
    servers: Iterable[Server],
    workspace: Workspace,
    network: Network,
    taken: Collection[str],
    warn: Callable[[str], None],
) -> AsyncIterator[Hub]:
    """Enters at once. No tool gets a name in `taken`. Leaving, in any way, ends every server."""
    async with trio.open_nursery() as nursery:
        yield Hub([Link(server, workspace, network, nursery, warn) for server in servers], taken)
        nursery.cancel_scope.cancel()


def _tool(name: str, link: Link, listed: Listed) -> Tool:
    # Anthropic holds parameters to the rule for tools' names, which `$filter` or `ids[]` breaks.
    properties = listed.schema["properties"]
    shown = safe_names({key: key for key in properties})
    own = {safe: key for key, safe in shown.items()}
    schema = {**listed.schema, "properties": {shown[key]: properties[key] for key in properties}}
    if "required" in schema:
        schema["required"] = [shown[key] for key in schema["required"]]

    async def run(arguments: Json) -> str:
        return await link.call(listed.name, {own.get(k, k): v for k, v in arguments.items()})

    description = listed.description.strip()[:_DESCRIPTION_CHARS] or listed.name
    return Tool(ToolSpec(name, description, schema), run, may_overlap=listed.claims_read_only)
