"""Remote servers, played by one that is built on the official SDK."""

import json
import ssl
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
import trio
import trustme

from hi.config.schema import McpTransport, ProxySettings
from hi.llm.network import Network
from hi.tools.mcp.hub import State
from hi.tools.mcp.server import Remote, Server
from tests.agent.helpers import needs
from tests.extensions.helpers import connected, until
from tests.programs.peers import FAR, far, peer, stay_silent, tunnelling
from tests.programs.running import free_port, is_listening, program, running

TOKEN = "tok-4f9a77c1e2"
AUTH = {"Authorization": f"Bearer {TOKEN}"}
PATHS = ["/mcp", "/modern", "/sse"]


@dataclass
class Real:
    url: str
    secure_url: str
    ca_file: str
    log: Path


@contextmanager
def serving(folder, port):
    authority, tls_port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1", FAR)
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    command = [sys.executable, Path(__file__).with_name("sdk_server.py"), port, tls_port, "own.pem"]
    with running(command, folder, lambda: is_listening(port) and is_listening(tls_port)) as log:
        urls = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}"
        yield Real(*urls, str(folder / "ca.pem"), log)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sdk"), free_port()) as started:
        yield started


def remote(url, transport=None, **settings):
    return Server("s", Remote(url, AUTH, transport), **settings)


@pytest.mark.parametrize(
    ("path", "transport"), [*((path, None) for path in PATHS), ("/sse", McpTransport.SSE)]
)
async def test_tools_work_over_each_transport_and_protocol(workspace, real, path, transport):
    async with connected(workspace, remote(real.url + path, transport)) as mcp:
        point = (await mcp.tools())["s_mirror"].spec.schema["properties"]["point"]
        assert point["properties"]["x"] == {"type": "integer"}
        assert json.loads(await mcp.call("s_mirror", point={"x": 1, "y": 2})) == {"x": 2, "y": 1}
        assert await mcp.call("s_repeat", times=2_000_000) == "x" * 2_000_000
        assert await mcp.call("s_picture") == "[image: image/png, 1,000 bytes, not shown]"
        assert "not today" in await mcp.error("s_refuse")
        headers = json.loads(await mcp.call("s_headers"))
    assert headers["authorization"] == AUTH["Authorization"]
    assert (headers.get("mcp-protocol-version") == "2026-07-28") is (path == "/modern")
    assert mcp.warnings == []


@pytest.mark.parametrize("path", PATHS)
async def test_a_cancelled_call_stops_on_the_server(workspace, real, tmp_path, path):
    note = tmp_path / "note"
    async with connected(workspace, remote(real.url + path)) as mcp:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: mcp.call("s_wait", note=str(note)))
            await until(note.exists)
            nursery.cancel_scope.cancel()
        await until(lambda: note.read_text() == "cancelled")
        assert await mcp.call("s_repeat", times=1) == "x"


async def end_session(url, session):
    async with httpx2.AsyncClient(trust_env=False) as client:
        return (await client.delete(url, headers={"Mcp-Session-Id": session})).status_code


async def test_a_forgotten_session_is_renewed_once_for_all_calls(workspace, real):
    url, sessions = f"{real.url}/mcp", []

    async def note_session():
        sessions.append(json.loads(await mcp.call("s_headers"))["mcp-session-id"])

    async with connected(workspace, remote(url)) as mcp:
        await note_session()
        assert await end_session(url, sessions[0]) == 200
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(note_session)
    old, *new = sessions
    assert len(set(new)) == 1 and old not in new and mcp.warnings == []
    assert await end_session(url, new[0]) == 404, "hi ends its session when it leaves"


@pytest.mark.parametrize("status", [404, 400])
async def test_a_call_is_sent_again_only_once(workspace, real, status):
    async with connected(workspace, remote(f"{real.url}/forgetful?status={status}")) as mcp:
        assert await mcp.error("s_headers") == "MCP server s keeps forgetting the session"
    assert real.log.read_text().count(f"forgot {status}") == 2


async def test_a_refused_call_names_the_status_and_keeps_the_session(workspace, real):
    async with connected(workspace, remote(f"{real.url}/busy")) as mcp:
        assert "HTTP 429 Too Many Requests" in await mcp.error("s_headers")
        assert mcp.hub.status[0].state is State.CONNECTED


async def test_a_server_that_comes_back_is_used_again(workspace, tmp_path):
    port, note = free_port(), tmp_path / "note"
    servers = [Server(path[1:], Remote(f"http://127.0.0.1:{port}{path}")) for path in PATHS]

    async def lose_call():
        assert "the call may have run" in await mcp.error("mcp_wait", note=str(note))

    first = serving(tmp_path, port)
    first.__enter__()
    async with connected(workspace, *servers) as mcp:
        async with trio.open_nursery() as nursery:
            try:
                nursery.start_soon(lose_call)
                await until(note.exists)
            finally:
                first.__exit__(None, None, None)
        assert "Connection refused" in await mcp.error("mcp_repeat", times=1)
        with serving(tmp_path, port):
            answers = [await mcp.call(f"{each.name}_repeat", times=1) for each in servers]
    assert answers == ["x"] * 3


@pytest.mark.parametrize(
    ("path", "transport", "problem"),
    [
        ("/locked", None, "HTTP 401 Unauthorized; give it a valid token in `headers`"),
        ("/locked", McpTransport.SSE, "HTTP 401 Unauthorized"),
        ("/gossip", None, "answered: bad [hidden key]"),
        ("/absent", None, "HTTP 404 Not Found"),
        ("/sse", McpTransport.HTTP, "HTTP 405 Method Not Allowed"),
        ("/page", None, "text/html"),
    ],
)
async def test_a_refusal_only_warns(workspace, real, path, transport, problem):
    async with connected(workspace, remote(f"{real.url}{path}?key={TOKEN}", transport)) as mcp:
        warning = await mcp.failure()
    assert problem in warning and TOKEN not in warning


async def test_a_host_that_is_down_or_silent_only_warns(workspace):
    down = f"127.0.0.1:{free_port()}"
    async with connected(workspace, remote(f"http://ann:pw@{down}/{TOKEN}")) as mcp:
        assert (
            await mcp.failure() == f"MCP server s cannot be reached at {down}: Connection refused"
        )
    with peer(stay_silent) as silent:
        async with connected(workspace, remote(f"http://{silent}", start_timeout_secs=0.3)) as mcp:
            assert "was not ready within 0.3 s" in await mcp.failure()


@pytest.mark.parametrize(
    ("path", "transport"),
    [("/away", None), ("/away", McpTransport.SSE), ("/elsewhere", McpTransport.SSE)],
)
async def test_headers_go_to_no_other_host(workspace, real, path, transport):
    callers = []
    with peer(callers.append) as other:
        server = remote(f"{real.url}{path}?to=http://{other}/mcp", transport, start_timeout_secs=2)
        async with connected(workspace, server) as mcp:
            await mcp.failure()
    assert callers == []


@pytest.mark.parametrize("source", ["ca_file", "SSL_CERT_FILE"])
async def test_a_private_authority_is_trusted_where_hi_trusts_it(workspace, real, source):
    network = Network(env={source: real.ca_file})
    if source == "ca_file":
        network = Network(ProxySettings(ca_file=real.ca_file))
    async with connected(workspace, remote(f"{real.secure_url}/mcp"), network=network) as mcp:
        assert await mcp.call("s_repeat", times=1) == "x"


@needs("openssl")
@pytest.mark.skipif(sys.platform != "linux", reason="the system's store is not OpenSSL's")
@pytest.mark.parametrize(
    ("path", "scheme"), [("/mcp", None), ("/sse", None), ("/mcp", "http"), ("/mcp", "https")]
)
async def test_an_authority_that_only_the_systems_bundle_has_is_trusted(
    workspace, real, tmp_path, monkeypatch, path, scheme
):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    # These move OpenSSL's own store. hi is given an empty environment, so it does not see them.
    monkeypatch.setenv("SSL_CERT_FILE", real.ca_file)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(Path(real.ca_file).with_name("own.pem"))
    with peer(tunnelling(tls if scheme == "https" else None)) as proxy:
        network = Network(ProxySettings(scheme and f"{scheme}://{proxy}"))
        server = remote(far(real.secure_url + path))
        async with connected(workspace, server, network=network) as mcp:
            assert await mcp.call("s_repeat", times=1) == "x"


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://127.0.0.1:1#guess@127.0.0.1:1", "write / ? # as"),
        (f"socks5://ann:{'guess' * 52}@127.0.0.1:1", "over 255 bytes"),
        ("http://ann:guess@127.0.0.1:65536", "must be an http, https"),
    ],
    ids=["hash", "length", "port"],
)
async def test_a_bad_proxy_url_is_refused_as_it_is_for_a_model(workspace, real, url, reason):
    network = Network(ProxySettings(url))
    async with connected(workspace, remote(far(real.url)), network=network) as mcp:
        warning = await mcp.failure()
    assert reason in warning and "guess" not in warning


async def test_an_unknown_authority_is_one_clear_warning(workspace, real):
    async with connected(workspace, remote(f"{real.secure_url}/mcp")) as mcp:
        warning = await mcp.failure()
    assert "certificate is not trusted" in warning and "SSL_CERT_FILE" in warning


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
async def test_a_far_server_goes_through_the_proxy_and_loopback_does_not(
    workspace, real, tmp_path, scheme
):
    port = free_port()
    if scheme == "http":
        (tmp_path / "tiny.conf").write_text(f"Listen 127.0.0.1\nPort {port}\n")
        command = [program("tinyproxy"), "-d", "-c", "tiny.conf"]
    else:
        command = [program("microsocks"), "-i", "127.0.0.1", "-p", port]
    network = Network(ProxySettings(f"{scheme}://127.0.0.1:{port}", ca_file=real.ca_file))
    servers = remote(far(f"{real.secure_url}/mcp")), Server("near", Remote(f"{real.url}/mcp"))
    with running(command, tmp_path, lambda: is_listening(port)) as log:
        async with connected(workspace, *servers, network=network) as mcp:
            assert await mcp.call("s_repeat", times=1) == await mcp.call("near_repeat", times=1)
        await until(lambda: f":{httpx2.URL(real.secure_url).port}" in log.read_text())
        assert f":{httpx2.URL(real.url).port}" not in log.read_text()


@pytest.mark.parametrize("scheme", ["ftp", "http", "socks5"])
async def test_a_faulty_proxy_is_named_without_its_password(workspace, real, scheme):
    network = Network(ProxySettings(f"{scheme}://ann:swordfish@127.0.0.1:{free_port()}"))
    async with connected(workspace, remote(far(real.url)), network=network) as mcp:
        warning = await mcp.failure()
    assert "proxy" in warning and "swordfish" not in warning
