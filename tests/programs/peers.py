"""Peers on loopback that stand for a far host, or for one that misbehaves."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import ThreadingTCPServer

# The C library reads this as 127.0.0.1 and asks no name server. To hi it is a name like any other.
FAR = "127.1"


def far(url):
    return url.replace("127.0.0.1", FAR)


@contextmanager
def peer(behave):
    """Gives the address of a server that calls `behave` with each connection."""

    def handle(connection, *_):
        with suppress(OSError):
            behave(connection)

    with ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def stay_silent(connection):
    while connection.recv(65536):
        pass


def answering(data):
    def behave(connection):
        connection.recv(65536)
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        stay_silent(connection)

    return behave
