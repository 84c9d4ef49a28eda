"""The `hi` command's arguments. The agent is imported after them, so that --help is instant."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from hi import __version__
from hi.cli.arguments import Parser, whole_number
from hi.config.model import ProviderName

_EXAMPLES = """\
examples:
  hi --provider local -m HuggingFaceTB/SmolLM2-1.7B-Instruct --auto-verify "fix the tests"
  hi -m anthropic/claude-sonnet-4 --verify "cargo test" "add a --json flag"
  cat data.json | hi -q "extract every email address" | sort -u

exit status: 0 done, and the check passed; 1 failed; 2 wrong usage or set-up; 130 interrupted
"""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parser().parse_intermixed_args(argv)
        from hi.cli.oneshot import run

        return run(args)
    except KeyboardInterrupt:
        # Only before or after the run, which handles signals itself.
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="hi",
        usage='%(prog)s [options] "TASK"',
        description="A coding agent that keeps working until the project's tests pass.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("task", nargs="*", metavar="TASK", help="piped input is added to it")
    parser.add_argument("--version", action="version", version=f"hi {__version__}")

    model = parser.add_argument_group("model")
    model.add_argument("-m", "--model", help="a name, REPO[:QUANT] or FILE.gguf (HI_MODEL)")
    model.add_argument(
        "--provider",
        choices=[name.value for name in ProviderName],
        help="any OpenAI-compatible endpoint (the default), or hi's own engine",
    )
    model.add_argument("--base-url", metavar="URL", help="default: OpenRouter (HI_BASE_URL)")
    model.add_argument("--api-key", metavar="KEY", help="better set as HI_API_KEY")
    model.add_argument(
        "--style",
        choices=["auto", "tools", "lean"],
        default="auto",
        help="auto picks lean for a small model, or one without tools",
    )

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

    run = parser.add_argument_group("run")
    run.add_argument(
        "--max-steps",
        type=whole_number(1),
        default=200,
        metavar="N",
        help="most model requests (default: %(default)s)",
    )
    run.add_argument("-q", "--quiet", action="store_true", help="print only the answer")
    run.add_argument("--report", type=Path, metavar="PATH", help="write a JSON report of the run")
    return parser


if __name__ == "__main__":
    sys.exit(main())
