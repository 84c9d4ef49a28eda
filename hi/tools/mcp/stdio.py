"""Carries the SDK's messages to and from a server's process, one to a line."""

import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import trio
from mcp.client._transport import TransportStreams
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from hi.tools.mcp.process import open_process
from hi.tools.mcp.server import Program, Server, well_formed
from hi.workspace.workspace import Workspace


@asynccontextmanager
async def open_stdio(
    server: Server, program: Program, workspace: Workspace
) -> AsyncIterator[TransportStreams]:
    """Raises ServerError, in a group, as soon as the program ends of itself."""
    inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    # Unbounded, so that a server which has stopped reading cannot hold up a cancellation.
    outgoing, outbox = anyio.create_memory_object_stream[SessionMessage](math.inf)

    async def write() -> None:
        async for each in outbox:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            await process.send_line(text.encode())

    async def read() -> None:
        with suppress(anyio.BrokenResourceError):  # the session has closed first
            while True:
                if message := _parsed(await process.receive_line()):
                    await inbox.send(message)

    with inbox, incoming, outgoing, outbox:
        async with (
            open_process(server, program, workspace) as process,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(write)
            nursery.start_soon(read)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


def _parsed(line: bytearray) -> SessionMessage | None:
    """None for a banner or a log line, which many servers print although they must not."""
    with suppress(ValueError, RecursionError):
        value = well_formed(json.loads(line.decode("utf-8-sig", "replace")))
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    return None
