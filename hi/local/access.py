"""Who may use the server. A loopback address alone keeps nobody out who can show you a web page."""

import hashlib
import hmac
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import ip_address

from hi.local.exchange import Exchange, Refusal

ANY = "*"


@dataclass(frozen=True)
class Access:
    key: str | None = field(default=None, repr=False)
    hosts: Collection[str] = ()  # in lower case, as are the origins
    origins: Collection[str] = ()

    def check_origin(self, exchange: Exchange) -> None:
        """Browsers name the page in each request that could do anything, and others name none."""
        origin = exchange.headers.get("origin")
        if origin is not None and ANY not in self.origins and origin not in self.origins:
            raise Refusal(
                403, f"requests from the web page at {origin[:200]} need --allow-origin for it"
            )

    def check_host(self, exchange: Exchange) -> None:
        """A page can point its own name at this machine, and is then of the same origin."""
        host = host_name(exchange.headers.get("host", "localhost"))
        is_ours = host in ("localhost", exchange.local_address) or is_loopback(host)
        if not (is_ours or ANY in self.hosts or host in self.hosts):
            raise Refusal(403, f"requests for the host {host[:200]} need --allow-host for it")

    def check_key(self, exchange: Exchange) -> None:
        if not self.has_key(exchange):
            raise Refusal(
                401,
                "the API key is missing or wrong; send it as a Bearer token or in x-api-key",
                {"www-authenticate": "Bearer"},
            )

    def has_key(self, exchange: Exchange) -> bool:
        if self.key is None:
            return True
        scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else ""
        given = bearer, exchange.headers.get("x-api-key", "")
        return any(hmac.compare_digest(_digest(each), _digest(self.key)) for each in given)


def host_name(authority: str) -> str:
    """`[::1]:80` is `::1`, and `Example.com.:80` is `example.com`."""
    match = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*?)\.?(?::\d*)?", authority)
    return (match[1] or match[2] or "" if match else authority).lower()


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False


def _digest(key: str) -> bytes:
    """Of a fixed size, so that a comparison does not give away the key's length."""
    return hashlib.sha256(key.encode()).digest()
