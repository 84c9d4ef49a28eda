"""One conversation with a server, through the SDK. Every failure leaves as a ServerError."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any

import httpx2
import trio
from mcp import ClientSession, MCPError, types
from mcp.client import IncomingMessage, MCPMessage, SendNext
from mcp.client._transport import TransportStreams
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from hi import __version__
from hi.config.schema import McpTransport
from hi.llm.messages import Json
from hi.llm.network import Network
from hi.tools.mcp.http import open_http, open_sse, status_text
from hi.tools.mcp.listings import Listed
from hi.tools.mcp.schemas import plain_schema
from hi.tools.mcp.server import (
    Disconnected,
    Program,
    Server,
    ServerError,
    SessionExpired,
    well_formed,
)
from hi.tools.mcp.stdio import open_stdio
from hi.workspace.workspace import Workspace

# With no handler, Python would print the SDK's tracebacks, and what they quote, on the screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())

_MOST_PAGES = 100
# How a server that has only the older transport answers a POST.
_SSE_STATUSES = (400, 404, 405)


class _WantsSse(ServerError):
    pass


class Session:
    def __init__(self, streams: TransportStreams) -> None:
        # Each call holds a clone of the sender, so `changes` outlasts the calls in progress.
        self._announcer, self.changes = trio.open_memory_channel[None](1)
        """Has an item when the list of tools has changed. It ends once the session is retired."""
        self.is_retired = False
        self.sdk = ClientSession(
            *streams,
            client_info=types.Implementation(name="hi", version=__version__),
            message_handler=self._on_message,
            middleware=[_mend_listing],
            validate_tool_results=False,  # a model can read a result that is off its schema
        )

    async def greet(self) -> None:
        """The older handshake goes first, against the SDK's habit.

        A server that has only the newer one refuses it at once. But an older server may ignore
        `server/discover`, which costs ten seconds, or exit on it.
        """
        try:
            await self.sdk.initialize()
        except MCPError as refusal:
            try:
                await self.sdk.discover()
            except MCPError as error:
                if error.code == types.UNSUPPORTED_PROTOCOL_VERSION:
                    raise
                kind = _WantsSse if refusal.code in _SSE_STATUSES else ServerError
                raise kind(str(_explained(refusal))) from None

    async def list_tools(self, warn: Callable[[str], None]) -> list[Listed]:
        """In the order of their names, since a server's own may differ from run to run."""
        if not (self.sdk.server_capabilities and self.sdk.server_capabilities.tools):
            return []
        tools: dict[str, Listed] = {}
        cursors: list[str | None] = [None]
        while True:
            with _explaining():
                params = types.PaginatedRequestParams(cursor=cursors[-1])
                page = await self.sdk.list_tools(params=params)
            tools |= {tool.name: _listed(tool) for tool in page.tools}
            if page.next_cursor is None:
                break
            if page.next_cursor in cursors or len(cursors) == _MOST_PAGES:
                warn(f"has a list of tools that never ends; hi took the first {len(tools)}")
                break
            cursors.append(page.next_cursor)
        return [tools[name] for name in sorted(tools)]

    async def call(self, name: str, arguments: Json) -> Json:
        """A cancellation is passed on to the server."""
        sent = well_formed(arguments)
        with self._announcer.clone(), _explaining():
            result = await self.sdk.call_tool(name, sent, allow_input_required=True)
        if not isinstance(result, types.CallToolResult):
            raise ServerError("asks the user for input, which hi cannot pass on")
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    def retire(self) -> None:
        """Take no more calls, and let those in progress finish."""
        self.is_retired = True
        self._announcer.close()

    async def _on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            with suppress(trio.WouldBlock, trio.ClosedResourceError):
                self._announcer.send_nowait(None)


@asynccontextmanager
async def open_session(
    server: Server, workspace: Workspace, network: Network
) -> AsyncIterator[Session]:
    """The body is cancelled, and ServerError raised, as soon as the connection is lost."""
    place = server.place
    with _explaining():
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if isinstance(place, Program):
                session = await enter(_greeted(open_stdio(server, place, workspace)))
            elif place.transport is McpTransport.SSE:
                session = await enter(_greeted(open_sse(place, network)))
            else:
                try:
                    session = await enter(_greeted(open_http(place, network)))
                except* _WantsSse:
                    if place.transport:
                        raise
                    session = await enter(_greeted(open_sse(place, network)))
            yield session


@asynccontextmanager
async def _greeted(
    transport: AbstractAsyncContextManager[TransportStreams],
) -> AsyncIterator[Session]:
    async with transport as streams:
        session = Session(streams)
        async with session.sdk:
            await session.greet()
            yield session


async def _mend_listing(message: MCPMessage[ClientSession], send: SendNext) -> dict[str, Any]:
    """Before the SDK checks the list, as it would refuse all of it for one odd tool."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = [t for t in result["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)]
    return result | {"tools": [_mended(tool) for tool in named]}


def _mended(tool: Json) -> Json:
    hints = tool.get("annotations")
    is_read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or tool.get("title") or ""),
        "inputSchema": plain_schema(tool.get("inputSchema")),
        "annotations": {"readOnlyHint": is_read_only},
    }


def _listed(tool: types.Tool) -> Listed:
    claims_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return Listed(tool.name, tool.description or "", tool.input_schema, claims_read_only)


@contextmanager
def _explaining() -> Iterator[None]:
    """Any exception, since the SDK does not say which ones a faulty server can cause."""
    try:
        yield
    except* Exception as group:
        raise _explained(group) from None


def _explained(error: Exception) -> ServerError:
    match error:
        case ExceptionGroup(exceptions=errors):
            # The loss of a connection is the effect, where anything else went wrong too.
            return min(map(_explained, errors), key=lambda each: isinstance(each, Disconnected))
        case ServerError():
            return error
        case SessionNotFoundError():
            return SessionExpired("keeps forgetting the session")
        case ConnectionClosedError() | httpx2.TransportError():
            return Disconnected("closed the connection")
        case MCPError(code=types.UNSUPPORTED_PROTOCOL_VERSION, data={"supported": list(versions)}):
            return ServerError(f"speaks no MCP version that hi does, only {versions}")
        case MCPError():
            return ServerError(f"answered: {error.message}")
        case httpx2.HTTPStatusError():
            return ServerError(f"answered: {status_text(error.response.status_code)}")
        case ValidationError():
            return ServerError(f"sent something that is not a valid {error.title}")
    return ServerError(f"failed: {str(error) or type(error).__name__}")
