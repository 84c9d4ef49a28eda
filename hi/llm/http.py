"""All of hi's HTTP. Every failure leaves as a ProviderError of one line, with no key in it."""

import json
import os
import ssl
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from hi import __version__
from hi.errors import UsageError
from hi.llm.errors import ErrorKind, ProviderError, Unreachable, classify
from hi.llm.proxy import proxy_for

# httpx imports its own command line, and rich and click with it, unless that import fails.
# This makes it fail, which more than halves the time to import httpx.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

# A live host accepts in well under a second. A model on a CPU can read a long prompt for minutes
# before its first byte.
_TIMEOUT = httpx.Timeout(600, connect=4)
_ERROR_BODY_BYTES = 16_384
_ERROR_CHARS = 300
# Shorter keys are placeholders such as "local", and hiding those would garble the message.
_SHORTEST_SECRET = 8

_HINTS = {
    401: "check the API key",
    404: "check the model's name and the base URL, which usually ends in /v1",
}


class Http:
    """A client for one endpoint. Use it as an async context manager."""

    def __init__(
        self, transport: httpx.AsyncBaseTransport, url: httpx.URL, name: str, key: str | None = None
    ) -> None:
        self.name = name
        self._url = url
        self._key = key or ""
        headers = {"User-Agent": f"hi/{__version__}"}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        self._client = httpx.AsyncClient(
            transport=transport, headers=headers, timeout=_TIMEOUT, trust_env=False
        )

    @classmethod
    def to_url(cls, base_url: str, key: str | None, env: Mapping[str, str]) -> Self:
        url = _parse_url(base_url)
        is_tls = url.scheme == "https"
        proxy = proxy_for(url.scheme, url.host, url.port or (443 if is_tls else 80), env)
        try:
            transport = httpx.AsyncHTTPTransport(verify=is_tls or _no_authorities(), proxy=proxy)
        except (ValueError, httpx.InvalidURL):
            raise UsageError("the proxy variable is not an http, https or socks5 URL") from None
        except OSError as error:
            raise UsageError(f"cannot load SSL_CERT_FILE: {error.strerror}") from None
        name = url.netloc.decode() + (" through the proxy" if proxy else "")
        return cls(transport, url, name, key)

    @classmethod
    def to_socket(cls, socket: Path, name: str) -> Self:
        transport = httpx.AsyncHTTPTransport(verify=_no_authorities(), uds=str(socket))
        return cls(transport, httpx.URL("http://localhost/v1"), name)

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def get_json(self, path: str) -> Any:
        """`path` is relative to the base URL, unless it starts with a slash."""
        with self._translating_errors():
            response = await self._client.get(self._resolve(path))
        if not response.is_success:
            raise self.refusal(response.status_code, response.text)
        try:
            return response.json()
        except ValueError:
            raise ProviderError(ErrorKind.UNSUPPORTED, f"{self.name} did not send JSON") from None

    @asynccontextmanager
    async def post_for_events(self, path: str, body: object) -> AsyncIterator[AsyncIterator[bytes]]:
        """Send `body` as JSON, and yield the chunks of the event stream that answers it."""
        # "replace", because arguments and file names that are not UTF-8 arrive as surrogates.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        with self._translating_errors():
            async with self._client.stream(
                "POST", self._resolve(path), content=content, headers=headers
            ) as response:
                media_type = response.headers.get("Content-Type", "")
                if not response.is_success:
                    raise self.refusal(response.status_code, await _start_of_body(response))
                if "html" in media_type or "json" in media_type:
                    detail = self._summary(await _start_of_body(response))
                    raise ProviderError(
                        ErrorKind.UNSUPPORTED,
                        f"{self.name} did not answer with an event stream: {detail} "
                        "(check the base URL, which usually ends in /v1)",
                    )
                yield response.aiter_bytes()

    def refusal(self, status: int, body: str) -> ProviderError:
        """The error that the endpoint states in `body`, be it a response or an event."""
        hint = f" ({_HINTS[status]})" if status in _HINTS else ""
        message = f"{self.name} answered {status}: {self._summary(body)}{hint}"
        return ProviderError(classify(status, body), message)

    def _summary(self, body: str) -> str:
        message: Any = body
        with suppress(ValueError):
            message = json.loads(body)
        for field in ("error", "detail", "message"):
            if isinstance(message, dict):
                message = message.get(field) or message
        text = str(message)
        if len(self._key) >= _SHORTEST_SECRET:
            text = text.replace(self._key, "[key]")
        return " ".join(text.split())[:_ERROR_CHARS] or "no reason given"

    def _resolve(self, path: str) -> httpx.URL:
        if not path.startswith("/"):
            path = f"{self._url.path.rstrip('/')}/{path}"
        return self._url.copy_with(path=path)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreachable(
                f"cannot reach {self.name}: {self._summary(_cause(error))} "
                "(check the base URL, and that the server is running)"
            ) from error
        except (httpx.RequestError, ssl.SSLError) as error:
            message = f"lost the connection to {self.name}: {self._summary(_cause(error))}"
            raise ProviderError(ErrorKind.NETWORK, message) from error


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            return url
    # The text is not repeated, since it may hold a password.
    raise UsageError("the base URL must look like http://localhost:8080/v1 or https://host/v1")


def _no_authorities() -> ssl.SSLContext:
    """Stands in where no TLS is spoken, so that httpx does not load its bundle of certificates."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def _start_of_body(response: httpx.Response) -> str:
    body = b""
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) >= _ERROR_BODY_BYTES:
            break
    return body.decode(errors="replace")


def _cause(error: BaseException) -> str:
    """The system's own words, which lie under several wrappers that often have no message."""
    if isinstance(error, httpx.TimeoutException):
        return "timed out"
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif inner := error.__cause__ or error.__context__:
            error = inner
        elif isinstance(error, ConnectionError) and error.errno:
            return os.strerror(error.errno)
        else:
            return getattr(error, "strerror", None) or str(error) or type(error).__name__
