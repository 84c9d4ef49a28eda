"""Runs git's plumbing for its exact bytes. No repository's settings can make it run a command."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from hi.errors import HiError
from hi.workspace.workspace import Workspace

# In a project's repository hi only lists names, which runs no filter. That leaves the file monitor,
# the hooks, and the fetch with which a partial clone gets a missing object.
_NO_COMMANDS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_NO_FETCH = {"GIT_ALLOW_PROTOCOL": "none"}


class CheckpointError(HiError):
    """The folder's state cannot be recorded or read back. The message is the reason."""


@contextmanager
def as_checkpoint_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise CheckpointError(f"{place}{error.strerror or error}") from error


@dataclass(frozen=True, eq=False, repr=False)
class Git:
    folder: Path
    env: Mapping[str, str]
    locks: tuple[int, ...] = ()
    """Descriptors that git inherits, so that one which outlives a killed hi keeps them locked."""

    def using(self, **variables: str | Path) -> "Git":
        return replace(self, env={**self.env, **{k: str(v) for k, v in variables.items()}})

    async def run(self, *args: str | Path, stdin: bytes = b"", ok: Collection[int] = (0,)) -> bytes:
        try:
            done = await trio.run_process(
                ["git", *_NO_COMMANDS, *args],
                stdin=stdin,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                cwd=self.folder,
                env=self.env,
                pass_fds=self.locks,
                start_new_session=True,  # Ctrl-C must not end the git that records the turn's end
            )
        except FileNotFoundError as error:
            is_git = error.filename == "git"
            raise CheckpointError(
                "git is not installed" if is_git else f"{self.folder} is gone"
            ) from error
        if done.returncode not in ok:
            complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CheckpointError(f"git {args[0]} failed: {complaint}")
        return done.stdout

    async def names(
        self, *args: str, given: Iterable[str] = (), ok: Collection[int] = (0,)
    ) -> list[str]:
        """For a command under `-z`, which reads and prints lists that NUL separates."""
        stdin = os.fsencode("".join(f"{name}\0" for name in given))
        return os.fsdecode(await self.run(*args, stdin=stdin, ok=ok)).split("\0")[:-1]


def git_in(workspace: Workspace) -> Git:
    """Without git's own variables, which name another repository when a hook starts hi."""
    env = workspace.keys.scrub(workspace.env)
    return Git(workspace.root, {k: v for k, v in env.items() if k[:4] != "GIT_"} | _NO_FETCH)


async def repository_top(git: Git) -> Path | None:
    """The top of the repository that the folder belongs to. One that ignores it does not count."""
    found = await git.run("rev-parse", "--show-toplevel", ok=(0, 128))
    top = Path(os.fsdecode(found.removesuffix(b"\n")))
    if top == git.folder:
        return top
    if top not in git.folder.parents:
        return None
    return None if await git.run("check-ignore", "--no-index", ".", ok=(0, 1)) else top
