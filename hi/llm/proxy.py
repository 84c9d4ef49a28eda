"""Which proxy, if any, the environment chooses for a host. This machine never needs one.

httpx can read the same variables, but it sends loopback through the proxy, does not match address
ranges, and fails on a bracketed IPv6 entry.
"""

import ipaddress
from collections.abc import Mapping

_THIS_MACHINE = ("localhost", "127.0.0.0/8", "0.0.0.0", "::1")


def proxy_for(scheme: str, host: str, port: int, env: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return env.get(name) or env.get(name.upper()) or ""

    proxy = variable(f"{scheme}_proxy") or variable("all_proxy")
    exempt = [*_THIS_MACHINE, *variable("no_proxy").lower().replace(",", " ").split()]
    if not proxy or any(_covers(entry.removesuffix(f":{port}"), host) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))
