"""hi through microsocks and tinyproxy. Their own logs say what went through them."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from hi.config.keys import Keys
from hi.config.schema import ProxySettings
from hi.llm.http import Http
from hi.llm.network import Network
from tests.agent.helpers import eventually, the_error
from tests.agent.server import say
from tests.programs.peers import FAR, far
from tests.programs.running import free_port, is_listening, program, running


@dataclass
class Proxy:
    scheme: str
    port: int
    log: Path

    def url(self, password=None):
        login = f"ann:{quote(password, safe='')}@" if password else ""
        return f"{self.scheme}://{login}127.0.0.1:{self.port}"

    def has_carried(self, script):
        return f":{urlsplit(script.url).port}" in self.log.read_text()


@pytest.fixture
def start(tmp_path):
    def start(scheme, password=None):
        port = free_port()
        if scheme == "http":
            login = f"BasicAuth ann {password}\n" if password else ""
            (tmp_path / "tiny.conf").write_text(f"Listen 127.0.0.1\nPort {port}\n{login}")
            command = [program("tinyproxy"), "-d", "-c", "tiny.conf"]
        else:
            login = ["-u", "ann", "-P", password] if password else []
            command = [program("microsocks"), "-i", "127.0.0.1", "-p", port, *login]
        log = stack.enter_context(running(command, tmp_path, lambda: is_listening(port)))
        return Proxy(scheme, port, log)

    with ExitStack() as stack:
        yield start


@pytest.fixture(params=["http", "https"])
def target(request, hi, server, secure, tmp_path):
    """The endpoint that hi is pointed at, under its far name."""
    script = secure if request.param == "https" else server
    hi.env |= {"HI_BASE_URL": far(script.url), "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    script.will(say("hello"))
    return script


def assert_answered(done):
    assert (done.returncode, done.stdout, done.stderr) == (0, "hello\n", "")


@pytest.mark.parametrize(
    ("scheme", "password"),
    [("socks5", None), ("socks5h", "p@ss/w:rd#1"), ("http", None), ("http", "swordfish")],
)
def test_a_request_goes_through_the_proxy(hi, start, target, scheme, password):
    proxy = start(scheme, password)
    assert_answered(hi("-q", "--proxy", proxy.url(password), "greet me"))
    assert eventually(lambda: proxy.has_carried(target))
    assert "Proxy-Authorization" not in target.headers[0]
    if scheme == "http":
        is_tunnel = target.url.startswith("https")
        assert (f"CONNECT {FAR}:" if is_tunnel else f"POST http://{FAR}:") in proxy.log.read_text()


@pytest.mark.parametrize(
    ("target", "scheme", "source"),
    [
        ("http", "socks5", "ALL_PROXY"),
        ("https", "socks5h", "all_proxy"),
        ("http", "http", "HTTP_PROXY"),
        ("https", "http", "https_proxy"),
        ("https", "socks5", "config"),
    ],
    indirect=["target"],
)
def test_the_proxy_may_come_from_a_variable_or_the_config(
    hi, start, configure, target, scheme, source
):
    proxy = start(scheme)
    hi.env["NO_PROXY"] = "[::1],fd00::/8,corp.test"
    if source == "config":
        configure(f'[proxy]\nurl = "{proxy.url()}"\n')
    else:
        hi.env[source] = proxy.url()
    assert_answered(hi("-q", "greet me"))
    assert eventually(lambda: proxy.has_carried(target))


@pytest.mark.parametrize("way", ["NO_PROXY", "config", "flag", "loopback"])
def test_an_exempt_host_is_reached_directly(hi, start, configure, server, way):
    proxy = start("socks5h")
    hi.env |= {"ALL_PROXY": proxy.url()}
    if way != "loopback":
        hi.env["HI_BASE_URL"] = far(server.url)
    if way == "NO_PROXY":
        hi.env["NO_PROXY"] = f"[::1],fd00::/8,{FAR}"
    if way == "config":
        configure(f'[proxy]\nno_proxy = ["{FAR}"]\n')
    server.will(say("hello"))
    assert_answered(hi("-q", *["--proxy", ""] if way == "flag" else [], "greet me"))
    assert not proxy.has_carried(server)


@pytest.mark.parametrize("scheme", ["socks5", "http"])
@pytest.mark.parametrize("given", ["guess", None])
def test_a_refused_login_is_an_auth_error_that_shows_no_password(hi, start, target, scheme, given):
    proxy = start(scheme, "swordfish")
    hi.env |= {"ALL_PROXY": proxy.url(given), "HI_LOG": "debug", "HI_DEBUG_STREAM": "1"}
    done = hi("greet me")
    assert done.returncode == 1 and target.requests == []
    assert "guess" not in done.stdout + done.stderr + hi.report_path.read_text()
    assert hi.report["provider_error_kind"] == "auth"
    # Outside a tunnel, tinyproxy's 401 for a wrong password could as well be the endpoint's.
    if not (scheme == "http" and given and target.url.startswith("http:")):
        assert hi.report["error"].endswith("(check the proxy's user name and password)")


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_a_host_that_the_proxy_cannot_reach_is_not_tried_again(hi, start, scheme):
    flags = "--proxy", start(scheme).url(), "--base-url", f"https://{FAR}:{free_port()}/v1"
    assert "through the proxy" in the_error(hi(*flags, "greet me"), 1)
    assert hi.report["provider_error_kind"] == "network"


@pytest.mark.parametrize("scheme", [None, "socks5", "http"])
async def test_every_connection_is_probed_while_it_is_idle(start, server, scheme):
    network = Network(ProxySettings(url=scheme and start(scheme).url()))
    server.lists_model()
    async with (
        Http.to_host(far(server.url), network, Keys()) as http,
        http._exchange(f"{far(server.url)}/models", {}, None) as response,
    ):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
