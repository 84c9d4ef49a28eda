import json
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import trio

from hi.llm.network import Network
from hi.tools.mcp.hub import open_mcp
from hi.tools.mcp.server import Program, Server
from hi.tools.tool import ToolError

SCRIPTED = Path(__file__).with_name("scripted_server.py")


@dataclass
class Asked:
    """A user who gives one answer to every claim."""

    answer: bool = True
    claims: list = field(default_factory=list)

    async def __call__(self, claim):
        self.claims.append(claim)
        return self.answer


def command(**script):
    """What starts the scripted server. Its own file lists what a script can hold."""
    return [sys.executable, "-S", str(SCRIPTED), json.dumps(script)]


def scripted(name="s", *, script=None, variables=None, **settings):
    program, *args = command(**script or {})
    return Server(name, Program(program, tuple(args), variables or {}), **settings)


def heard(workspace, method):
    """The messages with that method that scripted servers have had in the workspace."""
    log = workspace.root / "heard.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [each for each in map(json.loads, lines) if each.get("method") == method]


async def until(condition):
    with trio.fail_after(30):
        while not (value := condition()):
            await trio.sleep(0.01)
    return value


@dataclass
class Connected:
    hub: object
    warnings: list

    async def tools(self):
        return {tool.spec.name: tool for tool in await self.hub.tools()}

    async def call(self, tool, /, **arguments):
        return await (await self.tools())[tool].run(arguments)

    async def error(self, tool, /, **arguments):
        with pytest.raises(ToolError) as caught:
            await self.call(tool, **arguments)
        return str(caught.value)

    async def failure(self):
        """The one warning about a server that never connects."""
        assert await self.hub.tools() == []
        (warning,) = self.warnings
        return warning


@asynccontextmanager
async def connected(workspace, *servers, network=None, taken=()):
    warnings = []
    async with open_mcp(servers, workspace, network or Network(), taken, warnings.append) as hub:
        yield Connected(hub, warnings)
