"""The server's life: its socket, and the three ways it ends (idle, SIGTERM, Ctrl-C)."""

import errno
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import hypercorn
import hypercorn.trio
import trio

from hi.errors import HiError
from hi.local.app import Activity, Api
from hi.local.chat import ChatModel


@contextmanager
def listen_tcp(host: str, port: int) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.getaddrinfo(host, port, family)  # create_server would hide why a name is bad
        listener = socket.create_server((host, port), family=family)
    except UnicodeError as error:
        raise HiError(f"{host!r} is not a host name") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise HiError(f"port {port} on {host} is in use; choose another with --port") from error
        raise HiError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    with listener:
        yield listener


@contextmanager
def listen_unix(path: Path) -> Iterator[socket.socket]:
    """Only the user can connect. A socket that a dead server left behind is replaced."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if path.is_socket() and not _answers(path):
                path.unlink()
            listener.bind(str(path))
            path.chmod(0o600)
            listener.listen()
        except OSError as error:
            raise HiError(f"cannot listen on {path}: {error.strerror or error}") from error
        try:
            yield listener
        finally:
            # While the listener is still open, so that this cannot be a successor's socket.
            path.unlink(missing_ok=True)


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) != errno.ECONNREFUSED


def address_of(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}"
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


async def serve(
    model: ChatModel,
    model_id: str,
    listener: socket.socket,
    idle_timeout: float | None,
    on_ready: Callable[[], None],
) -> int:
    """Serves until told to stop, and returns the exit status."""
    config = hypercorn.Config()
    config.bind = [f"fd://{os.dup(listener.fileno())}"]  # hypercorn closes its copy
    config.loglevel = "WARNING"
    config.graceful_timeout = 1  # enough to send a reply that is done, not to compute one
    config.keep_alive_timeout = 75  # longer than clients keep one, so they never reuse a closed one
    activity, stop, status = Activity(), trio.Event(), 0

    async def stop_when_idle(seconds: float) -> None:
        await activity.wait_idle(seconds)
        stop.set()

    async def stop_on_signal() -> None:
        nonlocal status
        status = 130 if await anext(signals) == signal.SIGINT else 0
        stop.set()
        # hypercorn shields its writes from cancellation, so a client that has stopped reading
        # could keep it up for ever. Nothing is lost by leaving: the server stores nothing.
        await trio.sleep(2 * config.graceful_timeout)
        os._exit(status)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(model.runner.run)
            nursery.start_soon(stop_on_signal)
            if idle_timeout is not None:
                nursery.start_soon(stop_when_idle, idle_timeout)
            on_ready()
            app = Api(model, model_id, activity).app
            await hypercorn.trio.serve(app, config, shutdown_trigger=stop.wait)  # type: ignore[arg-type]
            nursery.cancel_scope.cancel()
    return status
