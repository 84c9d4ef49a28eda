"""Programs that run other programs, and how to tell from their arguments what they run."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

SHELLS = {"sh", "bash", "dash", "ash", "ksh", "zsh", "fish", "csh", "tcsh"}

# For each, the options that take a value, and how many operands come before the command.
_WRAPPERS = {
    "builtin": ("", 0),
    "busybox": ("", 0),
    "caffeinate": ("-t -w", 0),
    "command": ("", 0),
    "doas": ("-C -u", 0),
    "env": ("-C -P -u --chdir --unset", 0),
    "exec": ("-a", 0),
    "flock": ("-E -w --conflict-exit-code --timeout", 1),
    "gtimeout": ("-k -s --kill-after --signal", 1),
    "ionice": ("-c -n --class --classdata", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "stdbuf": ("-e -i -o --error --input --output", 0),
    "sudo": ("-C -D -g -h -p -R -T -u --chdir --group --user", 0),
    "taskset": ("", 1),
    "time": ("-f -o --format --output", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "watch": ("-n --interval", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
    # Keywords of fish and zsh.
    **dict.fromkeys(["and", "or", "not", "begin", "noglob", "nocorrect"], ("", 0)),
}
_SHELL_OPTIONS = "-o +o -O +O --rcfile --init-file"
_GIT_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env"


def program_of(argv: Sequence[str]) -> str:
    return PurePath(argv[0]).name if argv else ""


def split_options(arguments: Sequence[str], with_value: str = "") -> tuple[list[str], list[str]]:
    """The leading options, without their values, and the rest."""
    valued, options, at = with_value.split(), [], 0
    while at < len(arguments) and (arguments[at].startswith("-") or arguments[at] in valued):
        options.append(option := arguments[at])
        # In `-eo pipefail`, the value belongs to the last letter.
        is_cluster = re.fullmatch(r"-[A-Za-z]{2,}", option) and option[:2] not in valued
        at += 2 if (f"-{option[-1]}" if is_cluster else option) in valued else 1
        if option == "--":
            break
    return options, list(arguments[at:])


def has_flag(options: Sequence[str], letters: str) -> bool:
    """Whether a short option is one of `letters`, or holds one as `-rf` does."""
    return any(re.match(f"-[A-Za-z]*[{letters}]", option) for option in options)


def commands_run_by(argv: Sequence[str], stdin: str) -> list[list[str]]:
    """The commands that are among the arguments of `argv`."""
    program = program_of(argv)
    if program == "find":
        starts = [at + 1 for at, word in enumerate(argv) if re.fullmatch("-(exec|ok)(dir)?", word)]
        ends = [*starts[1:], len(argv)]
        spans = (argv[start:end] for start, end in zip(starts, ends, strict=False))
        return [list(takewhile(lambda word: word not in (";", "+"), span)) for span in spans]
    if program not in _WRAPPERS:
        return []
    with_value, operands = _WRAPPERS[program]
    options, rest = split_options(argv[1:], with_value)
    rest = rest[operands:]
    if program == "command" and has_flag(options, "vV"):
        return []
    if program == "xargs":
        return [rest + stdin.split()] if rest else []
    if program == "watch" or (program == "flock" and rest[:1] == ["-c"]):
        return [["sh", "-c", " ".join(rest[program == "flock" :])]]
    if program == "env":
        for option in options:
            if split := re.fullmatch(r"(?:-[iv]*S|--split-string=?)(.*)", option, re.DOTALL):
                return [["sh", "-c", " ".join(["env", split[1], *rest])]]
    assignments = list(takewhile(lambda word: re.match(r"\w+=", word), rest))
    return [rest[len(assignments) :]]


def script_run_by(argv: Sequence[str], stdin: str) -> str:
    """The shell text that `argv` runs."""
    program = program_of(argv)
    if program == "eval":
        return " ".join(split_options(argv[1:])[1])
    if program == "trap":
        return "".join(split_options(argv[1:])[1][:1])
    if program in SHELLS or (argv and argv[0] in ("source", ".")):
        options, operands = split_options(argv[1:], _SHELL_OPTIONS)
        if has_flag(options, "c"):
            return "".join(operands[:1])
        if has_flag(options, "s") or operands[:1] in ([], ["/dev/stdin"]):
            return stdin
    return ""


def git_subcommand(argv: Sequence[str]) -> list[str]:
    """What follows git's own options. Empty for any other program."""
    return split_options(argv[1:], _GIT_OPTIONS)[1] if program_of(argv) == "git" else []
