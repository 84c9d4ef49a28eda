"""One task, from the user's message until the check passes or the rounds run out.

The check has the last word: nothing that the model says can make a turn green.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hi.agent.events import Emit, RoundStarted, TurnStarted
from hi.agent.lean.style import LeanStyle
from hi.agent.loop import Loop, Stop
from hi.agent.style import Style, StyleName, Task, choose_style
from hi.agent.tools_style import ToolsStyle
from hi.llm.provider import Provider
from hi.tools.toolbox import Tool, Toolbox
from hi.workspace.checks import Check, CheckResult, Outcome
from hi.workspace.runners import ran_tests
from hi.workspace.workspace import Workspace


@dataclass(frozen=True)
class TurnSettings:
    """None leaves the choice to the model's size, or to the style."""

    max_steps: int
    style: StyleName | None = None
    max_verify: int | None = None
    verify_timeout: float | None = None


@dataclass(frozen=True)
class TurnResult:
    answer: str
    check: CheckResult | None
    problem: str | None
    """Why the turn failed, in one line. None if it did not."""


@dataclass(frozen=True)
class Agent:
    model: str
    provider: Provider
    workspace: Workspace
    tools: Sequence[Tool]
    check: Check | None
    settings: TurnSettings
    emit: Emit

    async def run_turn(self, task: Task) -> TurnResult:
        """Raises HiError if the provider or the check cannot be used."""
        toolbox = Toolbox(self.workspace, self.tools)
        style = await self._pick_style(toolbox)
        loop = Loop(self.provider, toolbox, self.emit, self.settings.max_steps)

        check = await self._run_check(style) if style.checks_first else None
        stop, succeeded = Stop.DONE, False
        try:
            if await style.begin(task, check):
                stop, check = await self._run_rounds(loop, style, check)
            succeeded = stop is not Stop.UNUSABLE and not _is_red(check)
        finally:
            answer = style.end(succeeded=succeeded)
        if stop is Stop.UNUSABLE and not _is_red(check):
            check = None  # it passed before the turn, and says nothing of the task
        return TurnResult(answer, check, self._problem(loop, stop, check))

    async def _pick_style(self, toolbox: Toolbox) -> Style:
        info = await self.provider.describe()
        name = self.settings.style or choose_style(self.model, info)
        self.emit(TurnStarted(name, info.context))
        command = self.check.command if self.check else ""
        if name is StyleName.LEAN:
            return LeanStyle(self.workspace, info.context, command, self.emit)
        return ToolsStyle(self.workspace.root, toolbox.specs, command)

    async def _run_rounds(
        self, loop: Loop, style: Style, check: CheckResult | None
    ) -> tuple[Stop, CheckResult | None]:
        limit = self.settings.max_verify
        limit = style.default_max_verify if limit is None else limit
        had_tests = False
        for number in range(limit + 1):
            had_tests |= check is not None and ran_tests(check.output)
            if number > 0:
                self.emit(RoundStarted(number, limit))
                style.try_again(check)
            stop = await loop.run(style)
            if stop is not Stop.UNUSABLE:
                check = await self._run_check(style)
                if had_tests and check and check.outcome is Outcome.UNCHECKED:
                    check = replace(check, outcome=Outcome.FAILED, note="the tests no longer run")
                if not _is_red(check):
                    break
            if loop.steps_left == 0:
                break
        return stop, check

    async def _run_check(self, style: Style) -> CheckResult | None:
        if self.check is None:
            return None
        timeout = self.settings.verify_timeout or style.default_verify_timeout
        return await self.check.run(timeout, self.emit)

    def _problem(self, loop: Loop, stop: Stop, check: CheckResult | None) -> str | None:
        out_of_steps = f"stopped at --max-steps {self.settings.max_steps}"
        if check and check.outcome is Outcome.UNCHECKED:
            return f"nothing was verified: `{check.command}` ran no test"
        if check and check.outcome is Outcome.FAILED:
            failure = f"the check `{check.command}` failed"
            failure += f" ({check.note})" if check.note else ""
            return failure if loop.steps_left else f"{out_of_steps}, and {failure}"
        if stop is Stop.OUT_OF_STEPS:
            return f"{out_of_steps}, before the model was done"
        if stop is Stop.UNUSABLE:
            return "no reply of the model could be applied; try a larger model"
        if stop is Stop.CUT and check is None:
            return "the reply was cut off by a token limit or a content filter"
        return None


def _is_red(check: CheckResult | None) -> bool:
    return check is not None and check.outcome is Outcome.FAILED
