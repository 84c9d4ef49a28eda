"""One task, from the user's message until the check passes or the rounds run out.

The check has the last word: nothing that the model says can make a turn green.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from hi.agent.endings import TurnResult, conclude
from hi.agent.events import Emit, RoundStarted, TurnStarted
from hi.agent.loop import Loop, Stop
from hi.agent.style import Style, StyleName, choose_style
from hi.agent.task import Task
from hi.agent.tools_style import ToolsStyle
from hi.config.schema import Config, ToolMode
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.fallback import Chain
from hi.llm.provider import Notice
from hi.tools.tool import Tool
from hi.tools.toolbox import Toolbox
from hi.workspace.checks import Check, CheckResult, Outcome
from hi.workspace.runners import ran_tests
from hi.workspace.workspace import Workspace


class _OtherStyleNeeded(Exception):
    """The model that took over cannot go on where the last one stopped."""


@dataclass(frozen=True)
class Agent:
    models: Chain
    workspace: Workspace
    tools: Sequence[Tool]
    check: Check | None
    config: Config
    emit: Emit
    style: StyleName | None = None
    """None leaves it to what is known of the model."""

    async def run_turn(self, task: Task) -> TurnResult:
        """Raises HiError if no model, or the check, can be used."""
        await self.models.start_turn(self.emit)
        limits = self.config.agent
        toolbox = Toolbox(self.workspace, self._offered_tools(), self.config)
        loop = Loop(self.models, toolbox, self.emit, limits.max_turns, limits.max_cost)
        while True:
            with suppress(_OtherStyleNeeded):
                return await self._run_in(await self._make_style(toolbox), task, loop)

    async def _run_in(self, style: Style, task: Task, loop: Loop) -> TurnResult:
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
        return conclude(answer, check, stop, loop)

    def _offered_tools(self) -> list[Tool]:
        mode = self.config.agent.tool_mode
        if mode is ToolMode.CHAT_ONLY:
            return []
        return [tool for tool in self.tools if mode.may_write or tool.is_read_only]

    async def _style_name(self) -> StyleName:
        if self.config.agent.tool_mode is ToolMode.REQUIRED:
            return StyleName.TOOLS
        return self.style or choose_style(await self.models.describe())

    async def _make_style(self, toolbox: Toolbox) -> Style:
        name, mode = await self._style_name(), self.config.agent.tool_mode
        window = (await self.models.describe()).context
        command = self.check.command if self.check else ""
        if name is StyleName.TOOLS:
            self.emit(TurnStarted(self.models.model, name, mode, window))
            return ToolsStyle(self.workspace.root, toolbox.specs, mode, command)

        from hi.agent.lean.style import LeanStyle  # a tenth of hi's start-up time

        self.emit(TurnStarted(self.models.model, name, ToolMode.CHAT_ONLY, window))
        return LeanStyle(self.workspace, window, command, self.emit, may_write=mode.may_write)

    async def _run_rounds(
        self, loop: Loop, style: Style, check: CheckResult | None
    ) -> tuple[Stop, CheckResult | None]:
        limit = self.config.verify.max_rounds if self.config.agent.tool_mode.may_write else 0
        limit = style.default_max_verify if limit is None else limit
        had_tests = False
        for number in range(limit + 1):
            had_tests |= check is not None and ran_tests(check.output)
            if number > 0:
                self.emit(RoundStarted(number, limit))
                style.try_again(check)
            stop = await self._run_steps(loop, style)
            if stop is not Stop.UNUSABLE:
                check = await self._run_check(style)
                if had_tests and check and check.outcome is Outcome.UNCHECKED:
                    check = replace(check, outcome=Outcome.FAILED, note="the tests no longer run")
                if not _is_red(check):
                    break
            if loop.limit_reached:
                break
        return stop, check

    async def _run_steps(self, loop: Loop, style: Style) -> Stop:
        """A request that overflows is shortened once. After any other failure, or a second
        overflow, the next model takes over."""
        shortened_at = None
        while True:
            try:
                return await loop.run(style)
            except ProviderError as error:
                may_shorten = error.kind is ErrorKind.OVERFLOW and shortened_at != loop.steps
                if may_shorten and style.make_room((await self.models.describe()).context):
                    shortened_at = loop.steps
                    self.emit(Notice("the conversation was too long, so old tool output is cut"))
                    continue
                await self.models.hand_over(error, self.emit)
            if await self._style_name() is not style.name:
                raise _OtherStyleNeeded
            shortened_at = None

    async def _run_check(self, style: Style) -> CheckResult | None:
        if self.check is None:
            return None
        timeout = self.config.verify.timeout_secs or style.default_verify_timeout
        return await self.check.run(timeout, self.emit)


def _is_red(check: CheckResult | None) -> bool:
    return check is not None and check.outcome is Outcome.FAILED
