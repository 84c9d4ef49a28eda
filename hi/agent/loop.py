"""Asks the model, runs the tools, and says what happened. All choices belong to the policy."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from hi.agent.events import Emit, ReplyEnded, StepStarted, ToolEnded, ToolStarted
from hi.llm.messages import Reply, Request, ToolCall, ToolResult
from hi.llm.provider import Provider
from hi.tools.toolbox import Toolbox


class Stop(Enum):
    DONE = auto()
    CUT = auto()
    """The last reply was cut off, so the answer is not whole."""
    UNUSABLE = auto()
    """Nothing came of the reply, so there is nothing new to check."""
    OUT_OF_STEPS = auto()


class Policy(Protocol):
    def request(self) -> Request:
        """What to ask next."""

    def calls(self, reply: Reply) -> Sequence[ToolCall]:
        """What to do about a reply."""

    def record(self, reply: Reply, results: Sequence[ToolResult]) -> Stop | None:
        """Take note of a step. None asks for another."""


class Loop:
    """The steps of one turn. Every call of `run` draws on the same allowance."""

    def __init__(self, provider: Provider, toolbox: Toolbox, emit: Emit, max_steps: int) -> None:
        self._provider = provider
        self._toolbox = toolbox
        self._emit = emit
        self.steps_left = max_steps

    async def run(self, policy: Policy) -> Stop:
        while self.steps_left > 0:
            self.steps_left -= 1
            self._emit(StepStarted())
            reply = await self._provider.complete(policy.request(), self._emit)
            self._emit(ReplyEnded(reply))
            results = [await self._run_tool(call) for call in policy.calls(reply)]
            if stop := policy.record(reply, results):
                return stop
        return Stop.OUT_OF_STEPS

    async def _run_tool(self, call: ToolCall) -> ToolResult:
        self._emit(ToolStarted(call, self._toolbox.subject(call)))
        result = await self._toolbox.run(call)
        self._emit(ToolEnded(call, result))
        return result
