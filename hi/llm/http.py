"""All of hi's HTTP. No key is ever in a body, a log or an error, and no redirect is followed, so
a key goes to its own host alone. Every failure leaves as a ProviderError of one line."""

import json
import logging
import math
import os
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import trio

from hi import __version__
from hi.config.keys import Keys
from hi.config.schema import ProxySettings
from hi.config.validation import URL_FORM
from hi.errors import UsageError
from hi.llm.errors import ErrorKind, ProviderError, Unreachable, refusal, summary
from hi.llm.framing import Lines, ServerSentEvents
from hi.llm.network import Network

# httpx imports its own command line, and rich and click with it, unless that import fails.
# This makes it fail, which more than halves the time to import httpx.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

_log = logging.getLogger(__name__)
_raw_log = logging.getLogger("hi.stream")

# The longest replies are some 128,000 tokens, at a few hundred bytes for each event.
_MOST_BYTES = 256 << 20
_ERROR_BYTES = 16_384
# Reading to the end of the body lets the connection be used again, but some servers never end it.
_LINGER_SECONDS = 0.1
# Reads have no time limit by default. Probes find a peer that is gone, and keep routers from
# forgetting a connection while the model thinks.
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (
        socket.IPPROTO_TCP,
        getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"],
        60,
    ),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15),
]

Headers = Mapping[str, str]


class Http:
    """A client for one host. Use it as an async context manager."""

    def __init__(
        self, transport: httpx.AsyncBaseTransport, name: str, waits: ProxySettings, keys: Keys
    ) -> None:
        self.name = name
        self._waits = waits
        self._keys = keys
        self._client = httpx.AsyncClient(
            transport=transport,
            headers={"User-Agent": f"hi/{__version__}"},
            timeout=waits.read_timeout_secs or None,
            trust_env=False,
        )

    @classmethod
    def to_host(cls, base_url: str, network: Network, keys: Keys) -> Self:
        try:
            url = httpx.URL(base_url)
            name = url.netloc.decode()
        except (httpx.InvalidURL, ValueError):
            raise UsageError(f"the base URL {URL_FORM}") from None
        is_tls = url.scheme == "https"
        address = network.proxy_for(url.scheme, url.host, url.port or (443 if is_tls else 80))
        transport = httpx.AsyncHTTPTransport(
            verify=network.authorities() if is_tls else _no_authorities(),
            proxy=_proxy(address, network) if address else None,
            socket_options=_KEEP_ALIVE,
        )
        return cls(
            transport, f"{name} through the proxy" if address else name, network.settings, keys
        )

    @classmethod
    def to_socket(cls, path: Path, name: str, keys: Keys | None = None) -> Self:
        transport = httpx.AsyncHTTPTransport(verify=_no_authorities(), uds=str(path))
        return cls(transport, name, ProxySettings(), keys or Keys())

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def json(self, url: str, headers: Headers | None = None, body: object = None) -> Any:
        """The answer to a GET, or to a POST if there is a body."""
        async with self._exchange(url, headers or {}, body) as response:
            text = await self._text(response, _MOST_BYTES)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise self.not_an_api(text) from None

    async def stream(
        self, url: str, headers: Headers, body: object, take: Callable[[str], bool]
    ) -> str | None:
        """POST `body` and give each event to `take`, which says whether that was the last.

        An answer that is one JSON document, and no stream, is returned instead.
        """
        async with self._exchange(url, headers, body) as response:
            media_type = response.headers.get("Content-Type", "")
            if "html" in media_type:
                raise self.not_an_api(await self._text(response, _ERROR_BYTES))
            if media_type.startswith("application/json"):
                return await self._text(response, _MOST_BYTES)
            framing = Lines() if "json" in media_type else ServerSentEvents()
            with trio.CancelScope() as reading:
                async for chunk in self._chunks(response):
                    for event in framing.feed(chunk):
                        if take(event) and reading.deadline == math.inf:
                            reading.deadline = trio.current_time() + _LINGER_SECONDS
            for event in framing.close():
                take(event)
        return None

    def refusal(self, event: str, *, was_streaming: bool) -> ProviderError:
        """The error that `event` states, although the status was 200."""
        return refusal(self.name, None if was_streaming else 200, self._keys.hide(event))

    @asynccontextmanager
    async def _exchange(
        self, url: str, headers: Headers, body: object
    ) -> AsyncIterator[httpx.Response]:
        content = None
        if body is not None:
            # A file or a command's output may hold a key. "replace", because arguments and file
            # names that are not UTF-8 arrive as surrogates.
            text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
            content = self._keys.hide(text).encode(errors="replace")
            headers = {"Content-Type": "application/json", **headers}
        method = "GET" if content is None else "POST"
        request = self._client.build_request(method, url, content=content, headers=headers)
        _log.info("%s %s%s, %d bytes", method, self.name, request.url.path, len(content or b""))
        with self._translating_errors():
            response = await self._send(request)
            try:
                status = response.status_code
                _log.info("%s answered %d", self.name, status)
                if response.has_redirect_location:
                    target = self._keys.hide(response.headers["Location"].partition("?")[0])
                    message = f"{self.name} redirects to {target}; set the base URL to match"
                    raise ProviderError(ErrorKind.UNSUPPORTED, message)
                if not response.is_success:
                    text = self._keys.hide(await self._text(response, _ERROR_BYTES))
                    raise refusal(self.name, status, text, response.headers)
                yield response
            finally:
                await response.aclose()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        """httpx's own connect timeout leaves out a proxy's handshake, which could hang forever."""

        async def on_progress(stage: str, details: Mapping[str, Any]) -> None:
            is_sending = stage.endswith("send_request_headers.started")
            if is_sending and details["request"].method != b"CONNECT":
                connecting.deadline = math.inf

        request.extensions["trace"] = on_progress
        with trio.move_on_after(self._waits.connect_timeout_secs or math.inf) as connecting:
            return await self._client.send(request, stream=True)
        raise httpx.ConnectTimeout("")

    async def _text(self, response: httpx.Response, most: int) -> str:
        body = bytearray()
        async for chunk in self._chunks(response):
            body += chunk
            if len(body) > most:
                break
        return body.decode("utf-8-sig", "replace")

    def _chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return _Metered(response.aiter_bytes(), self.name)

    def not_an_api(self, text: str) -> ProviderError:
        return ProviderError(
            ErrorKind.UNSUPPORTED,
            f"{self.name} did not answer as a model's API does: {summary(self._keys.hide(text))} "
            "(check the base URL, which usually ends in /v1)",
        )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            cause = _root_cause(error)
            is_untrusted = isinstance(cause, ssl.SSLCertVerificationError)
            hint = "check the base URL, and that the server is running"
            if is_untrusted:
                hint = "if a private authority signed it, set SSL_CERT_FILE or [proxy] ca_file"
            elif self.name.endswith("proxy"):
                hint = "check the proxy's settings, and the base URL"
            message = f"cannot reach {self.name}: {self._describe(error)} ({hint})"
            raise Unreachable(message, is_final=is_untrusted) from error
        except (httpx.RequestError, ssl.SSLError) as error:
            message = f"lost the connection to {self.name}: {self._describe(error)}"
            raise ProviderError(ErrorKind.NETWORK, message) from error
        except Exception as error:
            # httpx lets these through. Its module is not imported unless a SOCKS proxy is in use.
            if not type(error).__module__.startswith("socksio"):
                raise
            message = f"cannot reach {self.name}: the proxy does not speak SOCKS5"
            raise Unreachable(message, is_final=True) from error

    def _describe(self, error: BaseException) -> str:
        cause = _root_cause(error)
        if isinstance(error, httpx.TimeoutException):
            return "timed out"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {cause.verify_message}"
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        words = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        return summary(self._keys.hide(words))


class _Metered:
    """A body's chunks, up to a limit, and copied to the log if that is asked for."""

    def __init__(self, chunks: AsyncIterator[bytes], name: str) -> None:
        self._chunks = chunks
        self._name = name
        self._size = 0
        self._unlogged = b""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks, b"")
        self._size += len(chunk)
        if self._size > _MOST_BYTES:
            message = f"{self._name} sent over {_MOST_BYTES >> 20} MiB in one answer"
            raise ProviderError(ErrorKind.SERVER, message, is_final=True)
        if _raw_log.isEnabledFor(logging.DEBUG):
            # Whole lines, so that the log can recognise a key which two chunks share.
            lines = (self._unlogged + chunk).splitlines(keepends=True)
            self._unlogged = lines.pop() if chunk and not chunk.endswith(b"\n") else b""
            for line in lines:
                _raw_log.debug("%s", ascii(line)[2:-1])
        if not chunk:
            raise StopAsyncIteration
        return chunk


def _proxy(address: str, network: Network) -> httpx.Proxy:
    with suppress(ValueError, httpx.InvalidURL):
        url = httpx.URL(address)
        if url.host and (url.port or 0) < 65536:
            context = network.authorities() if url.scheme == "https" else None
            return httpx.Proxy(url, ssl_context=context)
    # The text is not repeated, since it may hold a password.
    raise UsageError("the proxy must be an http, https, socks5 or socks5h URL")


def _no_authorities() -> ssl.SSLContext:
    """Stands in where no TLS is spoken, so that httpx does not load its bundle of certificates."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _root_cause(error: BaseException) -> BaseException:
    """The system's own error, which lies under several wrappers that often have no message."""
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif inner := error.__cause__ or error.__context__:
            error = inner
        else:
            return error
