"""Ends a process together with all that it started.

It must have a session of its own, and so a process group. One of its descendants that leaves the
group, as `setsid` does, is found by a tag in its environment where there is /proc.
"""

import itertools
import os
import secrets
import signal
from contextlib import suppress
from pathlib import Path

import trio

from hi.workspace.watchdog import Watchdog

TAG_VARIABLE = "HI_JOB"
# Time between SIGTERM and SIGKILL, for a command to remove its lock files.
GRACE_SECONDS = 0.5
# What `ProcessGroup.end` does, for the groups in $told and the tag in $1.
_END_ALL = f"""
kill -s TERM -- $told
sleep {GRACE_SECONDS}
kill -s KILL -- $told $(grep -lF "{TAG_VARIABLE}=$1" /proc/[0-9]*/environ | cut -d/ -f3)
"""


class ProcessGroup:
    def __init__(self, leader: trio.Process, tag: str) -> None:
        self._leader = leader
        self._tag = tag
        self._has_members = True

    def has_members(self) -> bool:
        return self._signal(0)

    async def end(self) -> None:
        """It is shielded from cancellation, and takes a second at most."""
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            self._signal(signal.SIGTERM)
            await self._leader.wait()
            while self.has_members():
                await trio.sleep(0.01)
        self._signal(signal.SIGKILL)
        kill_tagged(self._tag)
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await self._leader.wait()

    def _signal(self, number: int) -> bool:
        """A group once found empty is let be, since its id can be used again."""
        try:
            if self._has_members:
                os.killpg(self._leader.pid, number)
        except (ProcessLookupError, PermissionError):
            self._has_members = False
        return self._has_members


class Orphans:
    """The groups that hi's death would leave behind. A watchdog then ends them."""

    def __init__(self) -> None:
        self._tag_prefix = f"{secrets.token_hex(8)}."
        self._numbers = itertools.count()
        self._leaders: set[int] = set()
        self._watchdog: Watchdog | None = None

    def new_tag(self) -> str:
        """For a group about to start. The first starts the watchdog, and may raise OSError."""
        self._watchdog = self._watchdog or Watchdog(_END_ALL, self._tag_prefix)
        return f"{self._tag_prefix}{next(self._numbers)}."

    def add(self, leader: int) -> None:
        self._leaders.add(leader)
        self._tell_watchdog()

    def discard(self, leader: int) -> None:
        self._leaders.discard(leader)
        self._tell_watchdog()

    def close(self) -> None:
        """Once the groups have ended. It kills what had left them."""
        kill_tagged(self._tag_prefix)
        if self._watchdog:
            self._watchdog.dismiss()

    def _tell_watchdog(self) -> None:
        assert self._watchdog is not None
        self._watchdog.tell(" ".join(f"-{leader}" for leader in self._leaders))


def kill_tagged(tag_prefix: str) -> None:
    entry = f"\0{TAG_VARIABLE}={tag_prefix}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if entry in b"\0" + (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)
