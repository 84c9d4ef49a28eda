"""What a chat has seen go by: for /status, /diff and /log, and to notice a model's long silence."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

import trio

from hi.agent import events
from hi.agent.style import StyleName
from hi.commands.events import ChatEvent, Settled, Switched
from hi.errors import UsageError
from hi.llm.provider import Notice, Progress, ReasoningDelta, TextDelta
from hi.tools.editing import Edited
from hi.workspace.shell import Printed

_KEPT_EVENTS = 2000
_EVENT_CHARS = 1000
_WATCHDOG = "HI_TUI_WATCHDOG_SECS"
_WATCHDOG_SECONDS = 180


class Context(NamedTuple):
    tokens: int
    window: int | None


class Trail:
    def __init__(self, env: Mapping[str, str], hide: Callable[[str], str]) -> None:
        self.lines: deque[str] = deque(maxlen=_KEPT_EVENTS)
        self.changed_files: set[str] = set()
        self.checkpoint = ""
        """That of the last turn."""
        self.requests = 0
        self.lean_context: Context | None = None
        """The lean style sends no conversation, so there it is the last request that counts."""
        self._hide = hide
        self._patience = _patience(env)
        self._alarm = trio.CancelScope()

    def observe(self, event: ChatEvent) -> None:
        match event:
            case events.StepStarted() | TextDelta() | ReasoningDelta():
                self._alarm.deadline = trio.current_time() + self._patience
            case events.ReplyEnded() | events.AsideEnded():
                self._alarm.deadline = math.inf
                self.requests += 1
                if self.lean_context and isinstance(event, events.ReplyEnded):
                    self.lean_context = self.lean_context._replace(tokens=event.reply.usage.total)
            case events.TurnStarted(_, style, _, window):
                self.lean_context = Context(0, window) if style == StyleName.LEAN else None
            case Switched():
                self.lean_context = None
            case Settled():
                self._alarm.deadline = math.inf
            case events.FilesChanged(paths, checkpoint):
                self.changed_files.update(paths)
                self.checkpoint = checkpoint
        if not isinstance(
            event, TextDelta | ReasoningDelta | Progress | Printed | Edited | Switched
        ):
            self.lines.append(f"{datetime.now():%T} {self._hide(repr(event))[:_EVENT_CHARS]}")

    async def watch_for_silence(self, emit: Callable[[Notice], None]) -> None:
        """It says so once for each silence, and gives nothing up: the model may be reasoning."""
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm = trio.CancelScope()
            text = f"still waiting: the model has sent nothing for {self._patience:g} s"
            emit(Notice(text, is_warning=True))


def _patience(env: Mapping[str, str]) -> float:
    written = env.get(_WATCHDOG, "").strip() or str(_WATCHDOG_SECONDS)
    if not written.replace(".", "", 1).isdecimal():
        raise UsageError(f"{_WATCHDOG} must be a number of seconds, or 0 for no notice")
    return float(written) or math.inf
