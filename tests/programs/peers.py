"""Peers on loopback that stand for a far host, or for one that misbehaves."""

import select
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


def tunnelling(tls=None):
    """A proxy that takes CONNECT, to loopback only. With a context, it is reached over TLS."""

    def behave(connection):
        near = tls.wrap_socket(connection, server_side=True) if tls else connection
        port = int(near.recv(65536).split()[1].rpartition(b":")[2])
        with near, socket.create_connection(("127.0.0.1", port)) as target:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {near: target, target: near}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    return behave
