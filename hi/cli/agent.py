"""The `hi` command's arguments. The agent is imported after them, so that --help is instant."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from hi import __version__
from hi.cli.arguments import Parser, whole_number

_EXAMPLES = """\
examples:
  hi --provider local -m HuggingFaceTB/SmolLM2-1.7B-Instruct --auto-verify "fix the tests"
  hi -m anthropic/claude-sonnet-4 --verify "cargo test" "add a --json flag"
  hi -p sonnet -t high @screenshot.png "make the page look like this"
  cat data.json | hi -q "extract every email address" | sort -u

exit status: 0 done, and the check passed; 1 failed; 2 wrong usage or set-up;
3 the check passes only with changed tests; 130 interrupted
"""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parse(argv)
        # Importing makes many objects and next to no garbage, so collecting is wasted on it.
        gc.disable()
        from hi.cli.run import Run

        gc.freeze()
        gc.enable()
        return Run(args).run()
    except KeyboardInterrupt:
        # Only before or after the run, which handles signals itself.
        return 130


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    names = [each for each in args.profile if len(each.split()) <= 1]
    if len(names) > 1:
        parser.error("-p names more than one profile; for the others, use --fallback")
    args.task = [each for each in args.profile if each not in names] + args.task
    args.profile = names[0] if names else None
    return args


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="hi",
        usage='%(prog)s [options] "TASK"',
        description="A coding agent that keeps working until the project's tests pass.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "task",
        nargs="*",
        metavar="TASK",
        help="@FILE attaches text or an image; piped input is added",
    )
    parser.add_argument("--version", action="version", version=f"hi {__version__}")

    model = parser.add_argument_group("model")
    model.add_argument(
        "-m", "--model", help="NAME, PROVIDER/NAME, REPO[:QUANT] or FILE.gguf (HI_MODEL)"
    )
    model.add_argument(
        "-p",
        "--profile",
        action="append",
        default=[],
        metavar="NAME",
        help="a profile from the config; text with a space in it is a task",
    )
    model.add_argument(
        "--provider",
        metavar="NAME",
        help="openai (any compatible endpoint), anthropic, google, pipenetwork, ollama, "
        "local (hi's own engine) or one from the config (HI_PROVIDER)",
    )
    model.add_argument("--base-url", metavar="URL", help="default: the provider's (HI_BASE_URL)")
    model.add_argument("--api-key", metavar="KEY", help="better set as HI_API_KEY")
    model.add_argument(
        "-t", "--effort", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max"
    )
    model.add_argument("--max-tokens", metavar="N", help="the longest reply, reasoning included")
    model.add_argument("--context-window", metavar="N", help="the model's window, in tokens")
    model.add_argument(
        "--fallback",
        action="append",
        metavar="PROFILE",
        help="who takes over if the model fails; may be repeated",
    )
    model.add_argument(
        "--compat", metavar="MODE", help="auto simplifies a refused request; strict does not"
    )
    model.add_argument("--tool-mode", metavar="MODE", help="auto, required, chat-only or read-only")
    model.add_argument(
        "--style", default="auto", help="tools, lean, or auto: lean for small or tool-less models"
    )
    model.add_argument("--list-models", action="store_true", help="print what the provider offers")

    config = parser.add_argument_group("settings")
    config.add_argument("--config", metavar="FILE", help="read this file and no other")
    config.add_argument("--approve", action="store_true", help="trust this project's settings")
    config.add_argument("--proxy", metavar="URL", help="an HTTP(S) or SOCKS5 proxy; '' for none")

    check = parser.add_argument_group("check")
    command = check.add_mutually_exclusive_group()
    command.add_argument("--verify", metavar="COMMAND", help="work until COMMAND exits 0")
    command.add_argument("--auto-verify", action="store_true", help="find the project's own check")
    check.add_argument(
        "--max-verify",
        type=whole_number(0),
        metavar="N",
        help="further rounds after a failed check (default: 2; lean: 8)",
    )
    check.add_argument(
        "--verify-timeout",
        type=whole_number(1),
        metavar="SECONDS",
        help="for each stage (default: 1800; lean: 120)",
    )

    check.add_argument(
        "--allow-test-changes", action="store_true", help="accept a pass that needs changed tests"
    )

    session = parser.add_argument_group("session")
    which = session.add_mutually_exclusive_group()
    which.add_argument(
        "-c", "--continue", dest="continue_latest", action="store_true", help="this folder's latest"
    )
    which.add_argument("--resume", metavar="ID", help="go on with that session")
    session.add_argument("--list-sessions", action="store_true", help="print the saved ones")
    session.add_argument("--no-save", action="store_true", help="keep no record of this run")
    session.add_argument("--sessions-dir", metavar="FOLDER", help="where sessions are kept")
    session.add_argument("--undo", action="store_true", help="take back the last turn's changes")

    context = parser.add_argument_group("context")
    context.add_argument(
        "--compact", choices=["hybrid", "full", "elide"], help="shorten a resumed session first"
    )
    context.add_argument("--no-auto-compact", action="store_true", help="never shorten it unasked")
    context.add_argument("--remember", action="store_true", help="add lessons to .hi/memory.md")
    context.add_argument("--no-memory", action="store_true", help="leave that file out")
    context.add_argument("--no-mcp", action="store_true", help="start no MCP server")
    context.add_argument("--no-skills", action="store_true", help="offer no skills")

    run = parser.add_argument_group("run")
    run.add_argument("--plain", action="store_true", help="chat line by line, not full screen")
    run.add_argument("--verbose", action="store_true", help="show what a chat has loaded")
    run.add_argument("--ask", action="store_true", help="ask before each write and command")
    run.add_argument(
        "--max-steps",
        type=whole_number(1),
        metavar="N",
        help="most model requests (default: 80 to 200, by the kind of task)",
    )
    run.add_argument("--max-cost", metavar="DOLLARS", help="make no request once this is spent")
    run.add_argument(
        "--output", choices=["text", "json"], default="text", help="json: one event a line"
    )
    run.add_argument("-q", "--quiet", action="store_true", help="print only the answer")
    run.add_argument("--report", type=Path, metavar="PATH", help="write a JSON report of the run")
    return parser


if __name__ == "__main__":
    sys.exit(main())
