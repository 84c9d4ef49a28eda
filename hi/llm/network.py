"""The way to a host: through which proxy, trusting which authorities, and waiting how long.

httpx can read the proxy variables, but it sends loopback through the proxy, does not match address
ranges, and fails on a bracketed IPv6 entry.
"""

import ipaddress
import os
import re
import ssl
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hi.config.schema import ProxySettings
from hi.errors import UsageError

if TYPE_CHECKING:
    import httpx
    import httpx2

Url = TypeVar("Url", "httpx.URL", "httpx2.URL")

UNTRUSTED_HINT = "if a private authority signed it, set SSL_CERT_FILE or [proxy] ca_file"
_THIS_MACHINE = ("localhost", "127.0.0.0/8", "0.0.0.0", "::1")


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    settings: ProxySettings = field(default_factory=ProxySettings)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def proxy_to(self, url: Url) -> Url | None:
        """Raises UsageError for a faulty one, without its text, since that may hold a password."""
        port = url.port or (443 if url.scheme == "https" else 80)
        address = self.proxy_for(url.scheme, url.host, port)
        return _checked(address, type(url)) if address else None

    def proxy_for(self, scheme: str, host: str, port: int) -> str | None:
        proxy = self.settings.url
        if proxy is None:
            proxy = self._variable(f"{scheme}_proxy") or self._variable("all_proxy")
        exempt = (entry.removesuffix(f":{port}") for entry in (*_THIS_MACHINE, *self._exempt))
        if not proxy or any(_covers(entry, host) for entry in exempt):
            return None
        return _with_scheme(proxy)

    def authorities(self) -> ssl.SSLContext:
        """Those of the system's own store, and any that the user adds.

        Before a certificate is given up on, call `set_default_verify_paths` and connect again.
        """
        context = _system_authorities()
        added = {"[proxy] ca_file": self._ca_file, "SSL_CERT_FILE": self.env.get("SSL_CERT_FILE")}
        for setting, path in added.items():
            try:
                if path:
                    context.load_verify_locations(cafile=path)
            except OSError as error:
                is_unreadable = isinstance(error, ssl.SSLError)
                cause = "it holds no PEM certificate" if is_unreadable else error.strerror
                raise UsageError(f"cannot load {setting} ({path}): {cause}") from None
        # OpenSSL reads this variable too, but only from the process's own environment.
        for folder in filter(None, self.env.get("SSL_CERT_DIR", "").split(os.pathsep)):
            context.load_verify_locations(capath=folder)
        return context

    def for_downloads(self) -> dict[str, str]:
        """The environment in which a helper program takes the same way."""
        env = dict(self.env)
        if (proxy := self.settings.url) is not None:
            for name in ("http_proxy", "https_proxy", "all_proxy"):
                env[name] = env[name.upper()] = proxy and _with_scheme(proxy)
        if self.settings.no_proxy:
            env["no_proxy"] = env["NO_PROXY"] = ",".join(self._exempt)
        if self._ca_file:
            env["SSL_CERT_FILE"] = self._ca_file
        return env

    @property
    def _exempt(self) -> list[str]:
        entries = " ".join((*self.settings.no_proxy, self._variable("no_proxy")))
        return entries.lower().replace(",", " ").split()

    @property
    def _ca_file(self) -> str | None:
        path = self.settings.ca_file
        return str(Path(self.env.get("HOME", "~"), path[2:])) if path and path[:2] == "~/" else path

    def _variable(self, name: str) -> str:
        return (self.env.get(name) or self.env.get(name.upper()) or "").strip()


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and each that lies under it. Of a group, the first is followed."""
    yield error
    if isinstance(error, BaseExceptionGroup):
        yield from causes(error.exceptions[0])
    elif inner := error.__cause__ or error.__context__:
        yield from causes(inner)


def is_untrusted(error: BaseException) -> bool:
    return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes(error))


def _system_authorities() -> ssl.SSLContext:
    # Linux keeps them twice. OpenSSL takes from the folder just the one that it needs, whereas
    # the bundle takes 25 to 50 ms to parse, and truststore parses it for each connection. People do
    # append to the bundle alone, so that is still the last resort.
    folder = ssl.get_default_verify_paths().capath
    if sys.platform == "linux" and folder and any(Path(folder).glob("*.0")):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(capath=folder)
        return context
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _with_scheme(proxy: str) -> str:
    # GNOME's settings export `socks://`, and mean version 5.
    return proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}"


def _checked(proxy: str, parse: type[Url]) -> Url:
    # Part of the login would be taken for the host.
    if re.search(r"[/?#].*@", proxy.partition("://")[2]):
        raise UsageError("in the proxy's user name and password, write / ? # as %2F %3F %23")
    wrong = UsageError("the proxy must be an http, https, socks5 or socks5h URL")
    try:
        url = parse(proxy)
        has_address = url.host and (url.port or 0) < 65536
        login_bytes = max(len(each.encode()) for each in (url.username, url.password))
    except Exception:  # each of the two libraries has an InvalidURL of its own
        raise wrong from None
    if url.scheme not in ("http", "https", "socks5", "socks5h") or not has_address:
        raise wrong
    if url.scheme.startswith("socks") and login_bytes > 255:
        raise UsageError("a SOCKS5 proxy takes no user name or password over 255 bytes")
    return url


def _covers(entry: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))
