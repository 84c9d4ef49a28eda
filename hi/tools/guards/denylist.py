"""The few commands that do what no undo can take back."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from hi.errors import HiError
from hi.tools.guards import wrappers
from hi.tools.guards.rehearsal import DOWNLOADED, Run
from hi.tools.guards.syntax import spelling
from hi.workspace.globs import alternatives

_AS_ROOT = {"sudo", "doas", "su", "pkexec"}
_POWER = {"shutdown", "reboot", "halt", "poweroff"}
_FORMATTERS = r"mkfs(\..*)?|newfs(_.*)?|mke2fs|mkswap|wipefs|blkdiscard"
_INTERPRETERS = r"python[\d.]*|perl|ruby|node|php"
_DISK = r"/dev/((sd|hd|vd|xvd)[a-z]|(nvme|mmcblk|md|dm-|loop|r?disk)\d|disk/|mapper/).*"
_SYSTEM_FOLDERS = {
    *("bin", "boot", "dev", "etc", "lib", "lib32", "lib64", "opt", "proc", "sbin", "sys", "usr"),
    *("var", "private", "Applications", "Library", "System"),
}
_SCRATCH_FOLDERS = ("/var/tmp/", "/private/tmp/", "/private/var/tmp/", "/dev/shm/")
_HOMES = {"home", "Users"}


class Folders(NamedTuple):
    project: Path
    home: Path
    temp: Path


def danger_in(runs: Iterable[Run], folders: Folders) -> str | None:
    """Why the first dangerous one is so, and what to do instead."""
    return next((reason for run in runs for reason in _dangers(run, folders)), None)


def _dangers(run: Run, folders: Folders) -> Iterator[str]:
    program, arguments = run.program, run.argv[1:]
    if program in _AS_ROOT:
        yield f"{program} acts as root; do without it, or ask the user to run the command"
    if program in _POWER or _changes_run_level(program, arguments):
        yield "it would shut down or restart the machine"
    if re.fullmatch(_FORMATTERS, program):
        yield f"{program} formats a disk; ask the user to run it"
    if any(re.fullmatch(_DISK, f) for f in _written(run)):
        yield "it would overwrite a disk; work on an ordinary file"
    if _is_forced_push(wrappers.git_subcommand(run.argv)):
        yield "a forced push can destroy commits on the remote; push to a new branch"
    if _runs_download(run):
        yield "it runs a download that nobody has read; save it to a file, and read that first"
    if _is_fork_bomb(run):
        yield "it is a fork bomb"
    for path in _removed_trees(run):
        if _is_precious(path, folders):
            yield f"it would delete {path}; name what you want gone inside the project"


def _changes_run_level(program: str, arguments: Sequence[str]) -> bool:
    verb = "".join(wrappers.split_options(arguments)[1][:1])
    if program in ("init", "telinit"):
        return verb in ("0", "6")
    return program == "systemctl" and verb in _POWER


def _written(run: Run) -> list[str]:
    names = list(run.written)
    if run.program == "dd":
        names += (each.removeprefix("of=") for each in run.argv if each.startswith("of="))
    elif run.program in ("tee", "shred"):
        names += run.argv[1:]
    elif run.program == "cp":
        names += run.argv[-1:]
    return [str(_absolute(run.folder, name)) for name in names]


def _is_forced_push(subcommand: Sequence[str]) -> bool:
    if not subcommand or subcommand[0] != "push":
        return False
    if "--dry-run" in subcommand or wrappers.has_flag(subcommand, "n"):
        return False
    is_forced = any(re.match(r"\+|--force($|-with-lease)|--mirror", each) for each in subcommand)
    return is_forced or wrappers.has_flag(subcommand, "f")


def _runs_download(run: Run) -> bool:
    if DOWNLOADED in run.program:  # also as the text of `sh` or `eval`
        return True
    options, operands = wrappers.split_options(run.argv[1:])
    if re.fullmatch(_INTERPRETERS, run.program):
        reads_stdin = "-" in options or not (operands or wrappers.has_flag(options, "cemp"))
        return DOWNLOADED in run.stdin if reads_stdin else operands[:1] == [DOWNLOADED]
    is_shell = run.program in wrappers.SHELLS or run.argv[:1] in (["source"], ["."])
    return is_shell and operands[:1] == [DOWNLOADED]


def _is_fork_bomb(run: Run) -> bool:
    place = run.command.place
    if not place.function or run.program != place.function:
        return False
    feeders = [spelling(command.words[0]) for command in place.piped_from if command.words]
    return run.command.is_background or place.function in feeders


def _removed_trees(run: Run) -> Iterator[Path]:
    if run.program != "rm":
        return
    arguments = run.argv[1:]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = [each for each in arguments[:end] if each.startswith("-")]
    if wrappers.has_flag(options, "rR") or any(each.startswith("--r") for each in options):
        for operand in [*(a for a in arguments[:end] if a not in options), *arguments[end + 1 :]]:
            names = [operand]
            with suppress(HiError):
                names = alternatives(operand)
            yield from (_absolute(run.folder, name) for name in names if name)


def _absolute(folder: str, name: str) -> Path:
    """As `rm` sees it: a link in the last place is followed only if a slash comes after it."""
    name = os.path.expanduser(name) if re.match(r"~\w", name) else name  # noqa: PTH111
    path = Path("/", folder, name)
    if name.endswith(("/", "/.")) or path.name == "..":
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _is_precious(path: Path, folders: Folders) -> bool:
    """`path` may be a pattern."""
    project, home, temp = folders
    whole = [project, *project.parents, home, *home.parents, temp]
    if any(_may_mean(path, each) for each in whole) or _takes_history(path, project / ".git"):
        return True
    if path.is_relative_to(project) and not home.is_relative_to(project):
        return False
    if path.parent == home:
        return home != project or path.name.startswith(".") or "*" in path.name
    if temp in path.parents or home in path.parents or str(path).startswith(_SCRATCH_FOLDERS):
        return False
    top, *below = path.parts[1:]
    return not below or top in _SYSTEM_FOLDERS or (top in _HOMES and len(below) <= 2)


def _takes_history(pattern: Path, git: Path) -> bool:
    """A shell's `*` leaves out names that start with a dot."""
    wholes = (git, git / "objects", git / "refs")
    is_dotted = "".join(pattern.parts[len(git.parts) - 1 :][:1]).startswith(".")
    return is_dotted and any(_may_mean(pattern, each) for each in wholes)


def _may_mean(pattern: Path, path: Path) -> bool:
    is_as_deep = len(pattern.parts) == len(path.parts)
    return pattern == path or (is_as_deep and all(map(fnmatchcase, path.parts, pattern.parts)))
