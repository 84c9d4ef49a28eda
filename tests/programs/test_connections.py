"""Certificates, time limits and peers that misbehave, on real sockets."""

import subprocess
import sys

import pytest
import trustme

from hi.config.keys import Keys
from hi.config.schema import ProxySettings
from hi.errors import UsageError
from hi.llm.errors import ErrorKind, ProviderError, Unreachable
from hi.llm.http import Http
from hi.llm.network import Network
from tests.agent.helpers import needs, the_error
from tests.agent.server import Response, say
from tests.programs.peers import FAR, answering, peer, stay_silent

EMPTY_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"


async def get(url, env=None, /, **settings):
    network = Network(ProxySettings(**settings), env or {})
    async with Http.to_host(url, network, Keys()) as http:
        return await http.json(url)


def hashed(folder):
    """`folder`, with the links by which OpenSSL finds the certificates in it."""
    subprocess.run(["openssl", "rehash", folder], check=True)
    return str(folder)


@pytest.mark.parametrize(
    "way", ["SSL_CERT_FILE", pytest.param("SSL_CERT_DIR", marks=needs("openssl")), "ca_file"]
)
def test_a_private_authority_can_be_trusted(hi, secure, configure, tmp_path, way):
    if way == "ca_file":
        configure(f'[proxy]\nca_file = "{tmp_path}/ca.pem"\n')
    else:
        hi.env[way] = hashed(tmp_path) if way == "SSL_CERT_DIR" else str(tmp_path / "ca.pem")
    secure.will(say("hello"))
    assert hi("-q", "--base-url", secure.url, "greet me").stdout == "hello\n"


@needs("openssl")
async def test_authorities_come_from_the_environment_that_a_caller_gives(secure, tmp_path):
    secure.lists_model()
    env = {"SSL_CERT_DIR": f"{tmp_path}/absent:{hashed(tmp_path)}"}
    assert await get(f"{secure.url}/models", env) == secure.pages["/v1/models"]


@needs("openssl")
@pytest.mark.skipif(sys.platform != "linux", reason="the system's store is not OpenSSL's")
@pytest.mark.parametrize("place", ["bundle", "folder", "bundle with no folder"])
async def test_the_systems_store_is_trusted(secure, tmp_path, monkeypatch, place):
    (other := tmp_path / "other").mkdir()
    if place != "bundle with no folder":
        trustme.CA().cert_pem.write_to_path(other / "ca.pem")
    bundle, folder = (other, tmp_path) if place == "folder" else (tmp_path, other)
    # These move OpenSSL's own store. hi is given an empty environment, so it does not see them.
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle / "ca.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", hashed(folder))
    secure.lists_model()
    assert await get(f"{secure.url}/models") == secure.pages["/v1/models"]


async def test_a_certificate_for_another_name_is_refused(secure, tmp_path):
    with pytest.raises(Unreachable, match=r"not trusted.*mismatch"):
        await get(secure.url.replace("127.0.0.1", "localhost"), ca_file=str(tmp_path / "ca.pem"))


def test_an_unknown_authority_is_one_error_and_no_retries(hi, secure):
    error = the_error(hi("--base-url", secure.url, "greet me"), 1)
    assert "certificate is not trusted" in error and "SSL_CERT_FILE" in error
    assert secure.headers == []


@pytest.mark.parametrize("status", [301, 307])
def test_a_redirect_is_not_followed(hi, server, spare, status):
    elsewhere = f"{spare.url}/chat/completions"
    server.will(Response([], status, headers={"Location": elsewhere}))
    error = the_error(hi("--api-key", "secret-0123456789", "greet me"), 1)
    assert f"redirects to {elsewhere}" in error
    assert spare.headers == []


@pytest.mark.parametrize("scheme", ["socks5", "http", "https"])
async def test_a_proxy_that_never_answers_times_out(scheme):
    with peer(stay_silent) as proxy, pytest.raises(Unreachable, match="proxy: timed out"):
        await get(f"https://{FAR}:1/", url=f"{scheme}://{proxy}", connect_timeout_secs=0.1)


async def test_a_handshake_that_never_ends_times_out():
    with peer(stay_silent) as host, pytest.raises(Unreachable, match="timed out"):
        await get(f"https://{host}/", connect_timeout_secs=0.1)


@pytest.mark.parametrize("scheme", ["socks5", "http", "https"])
@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-OpenSSH\r\n\r\n"])
async def test_a_proxy_of_another_kind_is_unreachable(scheme, answer):
    with peer(answering(answer)) as proxy, pytest.raises(Unreachable, match="through the proxy"):
        await get(f"https://{FAR}:1/", url=f"{scheme}://{proxy}")


def test_a_web_server_given_as_a_socks_proxy_is_one_error(hi):
    with peer(answering(b"HTTP/1.1 400 Bad Request\r\n\r\n")) as proxy:
        done = hi("--proxy", f"socks5://{proxy}", "--base-url", f"http://{FAR}:1/v1", "greet me")
    assert "does not speak SOCKS5" in the_error(done, 1)


@pytest.mark.parametrize(
    "url",
    [
        "ftp://ann:guess@127.0.0.1:1",
        "http://ann:guess/@127.0.0.1:1",
        "http://localhost:1#guess@127.0.0.1:1",
        f"socks5://ann:{'guess' * 52}@127.0.0.1:1",
    ],
    ids=["scheme", "slash", "hash", "length"],
)
def test_a_bad_proxy_url_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="proxy") as caught:
        Http.to_host(f"http://{FAR}:1", Network(ProxySettings(url)), Keys())
    assert "guess" not in str(caught.value)


@pytest.mark.parametrize("start", [b"", EMPTY_ANSWER[:-1]], ids=["headers", "body"])
async def test_silence_for_longer_than_the_read_timeout_is_an_error(start):
    def stall(connection):
        connection.sendall(start)
        stay_silent(connection)

    with peer(stall) as host, pytest.raises(ProviderError, match=r"lost the .*timed out") as caught:
        await get(f"http://{host}/", read_timeout_secs=0.1)
    assert caught.value.kind is ErrorKind.NETWORK


def test_the_read_timeout_comes_from_the_config(hi, configure):
    configure("[proxy]\nread_timeout_secs = 0.1\n[retry]\nenabled = false\n")
    with peer(stay_silent) as host:
        assert "timed out" in the_error(hi("--base-url", f"http://{host}/v1", "greet me"), 1)


async def test_a_kept_connection_that_the_server_closes_is_replaced():
    def answer_once(connection):
        connection.recv(65536)
        connection.sendall(EMPTY_ANSWER)
        connection.recv(65536)

    with peer(answer_once) as host:
        async with Http.to_host(f"http://{host}", Network(), Keys()) as http:
            assert [await http.json(f"http://{host}/") for _ in range(3)] == [{}] * 3


async def test_a_new_connection_that_the_server_closes_is_not_replaced():
    heard = []
    with (
        peer(lambda connection: heard.append(connection.recv(65536))) as host,
        pytest.raises(ProviderError, match="lost the connection"),
    ):
        await get(f"http://{host}/")
    assert len(heard) == 1


async def test_a_refusal_counts_although_its_body_is_cut_short():
    cut = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 100\r\n\r\n"
    with peer(answering(cut)) as host, pytest.raises(ProviderError) as caught:
        await get(f"http://{host}/")
    assert caught.value.kind is ErrorKind.AUTH


def test_modules_left_out_for_speed_can_still_be_imported():
    code = """if True:
        import sys, hi.llm.http
        assert not {"h2", "rich", "click"} & set(sys.modules)
        import httpcore._async.http2, httpcore._sync.http2
    """
    subprocess.run([sys.executable, "-c", code], check=True)
