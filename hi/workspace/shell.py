"""Runs commands so that none can take the terminal, fill the memory or outlive the workspace.

Each command has a session of its own, which gives it a process group and no terminal. A process
that leaves the group, as `setsid` does, is found by a tag in its environment where there is /proc.
"""

import itertools
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from hi.errors import HiError
from hi.workspace.output import HeadAndTail

# Nobody is there to answer, so what would ask must fail or carry on.
_UNATTENDED = {
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
}
TAG_VARIABLE = "HI_JOB"
# Time between SIGTERM and SIGKILL, for a command to remove its lock files.
_GRACE_SECONDS = 0.5
# The most that a pipe can hold, so one read empties it.
_PIPE_BYTES = 1 << 20


@dataclass(frozen=True)
class Finished:
    status: int | None
    """As a shell reports it, with 128 + N for signal N. None if the command timed out."""
    output: str
    """The head and tail of stdout and stderr, in the order written."""


class Shell:
    def __init__(self, root: Path, env: Mapping[str, str], nursery: trio.Nursery, tag: str) -> None:
        self._root = root
        self._env = {**env, **_UNATTENDED}
        self._nursery = nursery
        self._tags = (f"{tag}{number}." for number in itertools.count())
        self._program = self.which("bash") or "/bin/sh"

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self._env.get("PATH", os.defpath))

    async def run(self, command: str, *, timeout: float, keep: int) -> Finished:
        """Run `command` and keep `keep` bytes of its output.

        Returns when the command's shell exits; what it left in the background runs on until the
        workspace closes. A timeout or a cancellation ends everything that it started.
        """
        job = await self._start(command, HeadAndTail(keep))
        self._nursery.start_soon(job.supervise)
        status = None
        try:
            with trio.move_on_after(timeout):
                status = await job.process.wait()
        finally:
            if status is None:
                await job.end()
        job.read_output()
        if status is not None and status < 0:
            status = 128 - status
        return Finished(status, job.output.text())

    async def _start(self, command: str, output: HeadAndTail) -> "_Job":
        tag = next(self._tags)
        reader, writer = os.pipe()
        try:
            process = await trio.lowlevel.open_process(
                [self._program, "-c", "--", command],
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                cwd=self._root,
                env=self._env | {TAG_VARIABLE: tag},
                start_new_session=True,
            )
        except BaseException as error:
            os.close(reader)
            if isinstance(error, OSError | ValueError):
                raise HiError(f"cannot start the command: {error}") from error
            raise
        finally:
            os.close(writer)
        return _Job(process, tag, reader, output)


@asynccontextmanager
async def open_shell(root: Path, env: Mapping[str, str]) -> AsyncIterator[Shell]:
    tag = f"{secrets.token_hex(8)}."
    try:
        async with trio.open_nursery() as nursery:
            yield Shell(root, env, nursery, tag)
            nursery.cancel_scope.cancel()
    finally:
        _kill_tagged(tag)


class _Job:
    """A command and all that it starts."""

    def __init__(self, process: trio.Process, tag: str, pipe: int, output: HeadAndTail) -> None:
        self.process = process
        self.output = output
        self._tag = tag
        self._pipe: int | None = pipe
        os.set_blocking(pipe, False)

    async def supervise(self) -> None:
        """Empty the pipe while anything holds it. If cancelled, end what is left of the group."""
        try:
            while self._pipe is not None:
                with suppress(trio.ClosedResourceError):  # `run` met the end of the pipe first
                    await trio.lowlevel.wait_readable(self._pipe)
                self.read_output()
            # Let go of the group soon after it empties, long before its id can be used again.
            while self._signal_group(0):
                await trio.sleep(0.25)
        except trio.Cancelled:
            await self.end()
            raise
        finally:
            self._close_pipe()

    def read_output(self) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError):
                if data := os.read(self._pipe, _PIPE_BYTES):
                    self.output.add(data)
                else:
                    self._close_pipe()

    async def end(self) -> None:
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            self._signal_group(signal.SIGTERM)
            await self.process.wait()
            while self._signal_group(0):
                await trio.sleep(0.01)
        self._signal_group(signal.SIGKILL)
        _kill_tagged(self._tag)
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            await self.process.wait()

    def _signal_group(self, number: int) -> bool:
        """Whether the group still has a member."""
        try:
            os.killpg(self.process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            trio.lowlevel.notify_closing(self._pipe)
            os.close(self._pipe)
            self._pipe = None


def _kill_tagged(tag_prefix: str) -> None:
    entry = f"\0{TAG_VARIABLE}={tag_prefix}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if entry in b"\0" + (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)
