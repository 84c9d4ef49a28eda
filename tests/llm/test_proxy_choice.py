import pytest

from hi.config.schema import ProxySettings
from hi.llm.network import Network

PROXY = "socks5h://proxy.test:1080"


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *((host, True) for host in ["localhost", "127.0.0.2", "::1", "fd00::5", "10.1.2.3"]),
        *((host, True) for host in ["corp.test", "a.corp.test", "port.test", "own.test"]),
        *((host, False) for host in ["notcorp.test", "192.0.2.1", "2001:db8::1"]),
    ],
)
def test_loopback_and_no_proxy_bypass_the_proxy(host, is_direct):
    env = {"ALL_PROXY": PROXY, "NO_PROXY": "[::1], fd00::/8,10.0.0.0/8,.corp.test,port.test:443"}
    network = Network(ProxySettings(no_proxy=("Own.test",)), env)
    assert network.proxy_for("https", host, 443) == (None if is_direct else PROXY)


@pytest.mark.parametrize(("url", "expected"), [(None, "http://env:1"), (PROXY, PROXY), ("", None)])
def test_the_config_outranks_the_environment_for_downloads_too(url, expected):
    network = Network(ProxySettings(url), {"https_proxy": "env:1"})
    for each in (network, Network(env=network.for_downloads())):
        assert each.proxy_for("https", "a.test", 443) == expected
