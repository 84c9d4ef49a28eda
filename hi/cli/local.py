"""The `hi-local` command. Subcommands import what they need, since hi runs `pull` at start-up."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from hi import __version__
from hi.cli.arguments import Completion, Parser, whole_number
from hi.cli.progress import Bars, JsonLines, tell
from hi.config.paths import cache_dir
from hi.errors import HiError
from hi.local import store
from hi.local.progress import Progress
from hi.ui.screen import inert

_EXAMPLES = """\
examples:
  hi-local pull HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0
  hi-local serve HuggingFaceTB/SmolLM2-1.7B-Instruct --port 8080
"""
_MODEL_HELP = "a GGUF file, or a Hugging Face repo as REPO[:QUANT]"
_PROGRESS = {"bars": Bars, "json": JsonLines}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parser().parse_args(argv)
        return args.run(args) or 0
    except HiError as error:
        tell(f"error: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="hi-local", description="Runs models on this machine.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"hi-local {__version__}")
    parser.add_argument("--completion", action=Completion)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    pull = commands.add_parser("pull", help="download a model and print its GGUF file's path")
    pull.set_defaults(run=_pull)
    pull.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    shown = pull.add_mutually_exclusive_group()
    shown.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    shown.add_argument("--progress", choices=_PROGRESS, help="json: one object a line, on stderr")

    serve = commands.add_parser("serve", help="serve a model over the OpenAI chat API")
    serve.set_defaults(run=_serve)
    serve.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    serve.add_argument("--backend", default="auto", help="auto (the default) or cpu")
    serve.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
    )
    serve.add_argument(
        "--port",
        type=whole_number(0, 65535),
        default=8080,
        help="where to listen; 0: any free one (default: 8080)",
    )
    serve.add_argument(
        "--socket", type=Path, metavar="PATH", help="listen on this Unix socket instead"
    )
    serve.add_argument("--model-id", help="the model's name in the API (default: MODEL's)")
    serve.add_argument(
        "--threads",
        type=whole_number(1, 1024),
        default=0,
        help="for the model (default: one for each core)",
    )
    serve.add_argument(
        "--ctx-size",
        type=whole_number(2, 1 << 24),
        default=0,
        metavar="TOKENS",
        help="the window (default: the model's own, as far as a quarter of memory holds it)",
    )
    serve.add_argument(
        "--idle-timeout",
        type=whole_number(1),
        metavar="SECONDS",
        help="exit after this long without a chat request",
    )

    commands.add_parser("ps", help="list the engines that hi has started").set_defaults(run=_ps)
    stop = commands.add_parser("stop", help="end the engines that hi has started")
    stop.set_defaults(run=_stop)
    stop.add_argument("pid", nargs="?", type=whole_number(1), metavar="PID", help="only this one")
    return parser


def _fetch(model: str, progress: Progress) -> Path:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as on Ctrl-C
    return store.pull(model, cache_dir(os.environ), progress)


def _pull(args: argparse.Namespace) -> None:
    progress = Progress() if args.quiet else _PROGRESS[args.progress or "bars"]()
    sys.stdout.buffer.write(os.fsencode(_fetch(args.model, progress)) + b"\n")


def _serve(args: argparse.Namespace) -> int:
    import trio

    from hi.local import server
    from hi.local.chat import ChatModel

    with ExitStack() as stack:
        # A port is taken first, so that a busy one is reported before a long download. A Unix
        # socket appears last, which is how hi knows that the engine is ready.
        port = None if args.socket else stack.enter_context(server.listen_tcp(args.host, args.port))
        path = _fetch(args.model, Bars())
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


def _ps(_: argparse.Namespace) -> None:
    import trio

    from hi.llm.engine import running_engines

    print(f"{'PID':<9}{'VERSION':<9}{'BACKEND':<14}{'REQUESTS':<10}MODEL")
    for e in trio.run(running_engines, os.environ):
        print(inert(f"{e.pid:<9}{e.version:<9}{e.backend:<14}{e.requests:<10}{e.path}"))


def _stop(args: argparse.Namespace) -> None:
    import trio

    from hi.llm.engine import running_engines, stop_engine

    engines = [e for e in trio.run(running_engines, os.environ) if args.pid in (None, e.pid)]
    if args.pid and not engines:
        raise HiError(f"no engine has the process id {args.pid}; see hi-local ps")
    for engine in engines:
        trio.run(stop_engine, engine)
        tell(f"stopped {engine.path}")


if __name__ == "__main__":
    sys.exit(main())
