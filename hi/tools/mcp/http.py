"""Carries the SDK's messages to a remote server, by the same way as hi's requests to a model.

The SDK follows no redirect, and takes no SSE endpoint, to another origin. So a server's headers go
to its own host alone.
"""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import httpx2
import trio
from mcp.client._transport import TransportStreams
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from hi import __version__
from hi.errors import UsageError
from hi.llm.network import UNTRUSTED_HINT, Network, causes, is_untrusted
from hi.tools.mcp.server import MOST_MESSAGE_BYTES, Disconnected, Remote, ServerError

# Ending a session is a courtesy, which must not hold up an exit.
_FAREWELL_SECONDS = 1


@asynccontextmanager
async def open_http(remote: Remote, network: Network) -> AsyncIterator[TransportStreams]:
    async with (
        _client(remote, network) as client,
        streamable_http_client(
            remote.url, http_client=client, max_sse_event_size=MOST_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def open_sse(remote: Remote, network: Network) -> AsyncIterator[TransportStreams]:
    """Raises Disconnected, in a group, when the stream ends. The SDK would wait for a call."""
    inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay() -> None:
        with suppress(anyio.BrokenResourceError):  # the session has closed first
            async for message in events:
                await inbox.send(message)
            raise Disconnected("closed the connection")

    connection = sse_client(
        remote.url,
        httpx_client_factory=lambda *_, **__: _client(remote, network),
        max_sse_event_size=MOST_MESSAGE_BYTES,
    )
    with inbox, incoming:
        async with connection as (events, outgoing), trio.open_nursery() as nursery:
            nursery.start_soon(relay)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


def _client(remote: Remote, network: Network) -> httpx2.AsyncClient:
    headers = httpx2.Headers({"User-Agent": f"hi/{__version__}"})
    headers.update(remote.headers)
    return httpx2.AsyncClient(
        transport=_Transport(httpx2.URL(remote.url), network),
        headers=headers,
        timeout=httpx2.Timeout(None, connect=network.settings.connect_timeout_secs or None),
        trust_env=False,
    )


class _Transport(httpx2.AsyncHTTPTransport):
    """Says what went wrong, which the SDK does not: for it, every status is "an error response"."""

    def __init__(self, url: httpx2.URL, network: Network) -> None:
        try:
            address, self._authorities = network.proxy_to(url), network.authorities()
        except UsageError as error:
            raise ServerError(f"cannot be reached: {error}") from None
        self._name = url.netloc.decode() + (" through the proxy" if address else "")
        for_proxy = self._authorities if address and address.scheme == "https" else None
        proxy = address and httpx2.Proxy(address, ssl_context=for_proxy)
        super().__init__(verify=self._authorities, proxy=proxy, trust_env=False)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if request.method == "DELETE":
                with trio.fail_after(_FAREWELL_SECONDS):
                    return await self._send(request)
            response = await self._send(request)
        except httpx2.TransportError as error:
            raise Disconnected(f"cannot be reached at {self._name}: {_cause(error)}") from None
        if response.is_error and request.method == "POST":
            return await _as_rpc_error(request, response)
        return response

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await super().handle_async_request(request)
        except httpx2.ConnectError as error:
            if not is_untrusted(error):
                raise
        self._authorities.set_default_verify_paths()
        return await super().handle_async_request(request)


async def _as_rpc_error(request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
    """The server's own JSON-RPC error, or else one whose code is the HTTP status."""
    status, body = response.status_code, await response.aread()
    if status == 400 and "Mcp-Session-Id" in request.headers and b"session id" in body.lower():
        status = 404  # as the protocol has it; many servers say "No valid session ID provided"
    if b'"jsonrpc"' in body and status not in (401, 403):
        return httpx2.Response(status, headers={"Content-Type": "application/json"}, content=body)
    error = {"code": status, "message": status_text(status)}
    return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error})


def status_text(status: int) -> str:
    hint = "; give it a valid token in `headers`, as hi has no OAuth" if status == 401 else ""
    return f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}{hint}"


def _cause(error: BaseException) -> str:
    for cause in causes(error):
        if isinstance(cause, httpx2.TimeoutException):
            return "timed out"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {cause.verify_message} ({UNTRUSTED_HINT})"
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
    return str(cause) or type(cause).__name__
