"""Ends a process together with all that it started.

It must have a session of its own, and so a process group. One of its descendants that leaves the
group, as `setsid` does, is found by a tag in its environment where there is /proc.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

import trio

TAG_VARIABLE = "HI_JOB"
# Time between SIGTERM and SIGKILL, for a command to remove its lock files.
GRACE_SECONDS = 0.5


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


def kill_tagged(tag_prefix: str) -> None:
    entry = f"\0{TAG_VARIABLE}={tag_prefix}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if entry in b"\0" + (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)
