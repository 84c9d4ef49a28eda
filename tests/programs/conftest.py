import ssl
import threading
from http.server import ThreadingHTTPServer

import pytest
import trustme

from tests.agent.server import Handler, Script
from tests.programs.peers import FAR


@pytest.fixture
def authority(tmp_path):
    """A private CA, whose certificate is in `ca.pem`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


@pytest.fixture
def secure(authority):
    """The scripted server, behind a certificate from that CA."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", FAR).configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.socket = context.wrap_socket(http.socket, server_side=True)
        http.script = Script(url=f"https://127.0.0.1:{http.server_port}/v1")
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http.script
        http.shutdown()
    assert http.script.faults == []


@pytest.fixture
def configure(tmp_path):
    def write(text):
        (tmp_path / "config" / "hi").mkdir(parents=True)
        (tmp_path / "config" / "hi" / "config.toml").write_text(text)

    return write
