"""`hi-local serve`. The server is imported only to run it, since hi runs `pull` at start-up."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from hi.cli.arguments import whole_number
from hi.cli.progress import tell


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", default="auto", help="auto (the default) or cpu")
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
    )
    parser.add_argument(
        "--port",
        type=whole_number(0, 65535),
        default=8080,
        help="where to listen; 0: any free one (default: 8080)",
    )
    parser.add_argument(
        "--socket", type=Path, metavar="PATH", help="listen on this Unix socket instead"
    )
    parser.add_argument("--model-id", help="the model's name in the API (default: MODEL's)")
    parser.add_argument(
        "--threads",
        type=whole_number(1, 1024),
        default=0,
        help="for the model (default: one for each core)",
    )
    parser.add_argument(
        "--ctx-size",
        type=whole_number(2, 1 << 24),
        default=0,
        metavar="TOKENS",
        help="the window (default: the model's own, as far as a quarter of memory holds it)",
    )
    parser.add_argument(
        "--idle-timeout",
        type=whole_number(1),
        metavar="SECONDS",
        help="exit after this long without a chat request",
    )


def run(args: argparse.Namespace, fetch: Callable[[], Path]) -> int:
    import trio

    from hi.local import server
    from hi.local.chat import ChatModel

    with ExitStack() as stack:
        # A port is taken first, so that a busy one is reported before a long download. A Unix
        # socket appears last, which is how hi knows that the engine is ready.
        port = None if args.socket else stack.enter_context(server.listen_tcp(args.host, args.port))
        path = fetch()
        model = ChatModel(path, backend=args.backend, threads=args.threads, context=args.ctx_size)
        listener = port or stack.enter_context(server.listen_unix(args.socket))
        model_id = args.model_id or (
            path.stem if path == Path(args.model).resolve() else args.model
        )

        def announce() -> None:
            stats = model.runner.stats
            tell(
                f"serving {model_id} at {server.address_of(listener)} ({stats['backend']},"
                f" {stats['threads']} threads, context {stats['context']})"
            )

        return trio.run(server.serve, model, model_id, listener, args.idle_timeout, announce)
