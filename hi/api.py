"""Runs a turn from another program. docs/scripting.md describes it.

It prints nothing, handles no signal and changes no global state, so many can run at once.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio

from hi.agent.events import Event
from hi.agent.launch import Launcher
from hi.agent.report import Report
from hi.agent.task import make_task
from hi.agent.turn import run_turn
from hi.config.keys import Keys
from hi.config.options import Options
from hi.errors import HiError, UsageError, first_in
from hi.ui.json_events import JsonEvent, JsonView, plain

__all__ = ["Result", "run", "run_async"]


@dataclass(frozen=True)
class Result:
    answer: str
    report: Mapping[str, Any]
    """What `--report` would write."""

    @property
    def ok(self) -> bool:
        """Whether the turn was done, and the check passed if there was one."""
        return bool(self.report["exit_status"] == 0)

    @property
    def error(self) -> str | None:
        return self.report["error"] and str(self.report["error"])


def run(task: str, **options: Any) -> Result:
    """`run_async`, for a program that does not run on trio."""
    try:
        return trio.run(partial(run_async, task, **options))
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None


async def run_async(
    task: str,
    *,
    folder: str | Path = ".",
    env: Mapping[str, str] | None = None,
    on_event: Callable[[JsonEvent], None] = lambda event: None,
    **options: Any,
) -> Result:
    """Do `task` in `folder`. `options` are the command's flags, and a failure is a result.

    Cancelling it ends every process that the turn started.
    """
    keys, report = Keys(), Report()
    view = JsonView(on_event, keys)

    def emit(event: Event) -> None:
        report.observe(event)
        view.show(event)

    env = dict(os.environ if env is None else env)
    launcher = Launcher(Path(folder).absolute(), env, Options(**options), keys, emit)
    failure = None
    try:
        if not launcher.root.is_dir():
            raise UsageError(f"{folder} is not a folder")
        await launcher.load()
        asked = make_task([task], "", launcher.root, launcher.warn)
        async with launcher.open_agent() as agent:
            report.result = await run_turn(agent, asked)
        view.show_result(report.result)
        report.result.raise_if_failed()
    except* HiError as group:
        failure = first_in(group)
        view.show_error(str(failure))
    report.close(failure)
    answer = keys.hide(report.result.answer) if report.result else ""
    return Result(answer, plain(report.as_json(), keys))
