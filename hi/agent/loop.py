"""Asks the model, runs the tools, and says what happened. All choices belong to the policy."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from hi.agent.events import Emit, ReplyEnded, StepStarted, ToolEnded, ToolStarted
from hi.llm.messages import NO_USAGE, Reply, Request, ToolCall, ToolResult
from hi.llm.provider import Provider
from hi.tools.toolbox import Toolbox


class Stop(Enum):
    DONE = auto()
    CUT = auto()
    """The last reply was cut off, so the answer is not whole."""
    UNUSABLE = auto()
    """Nothing came of the reply, so there is nothing new to check."""
    STALLED = auto()
    """The model neither answered nor acted, although it was asked again."""
    OUT_OF_STEPS = auto()
    OUT_OF_MONEY = auto()


class Policy(Protocol):
    def request(self) -> Request:
        """What to ask next."""

    def calls(self, reply: Reply) -> Sequence[ToolCall]:
        """What to do about a reply."""

    def record(self, reply: Reply, results: Sequence[ToolResult]) -> Stop | None:
        """Take note of a step. None asks for another."""


class Loop:
    """The steps of one turn. Every call of `run` draws on the same allowance."""

    def __init__(
        self,
        provider: Provider,
        toolbox: Toolbox,
        emit: Emit,
        max_steps: int,
        max_cost: float | None,
    ) -> None:
        self._provider = provider
        self._toolbox = toolbox
        self._emit = emit
        self._max_steps = max_steps
        self._max_cost = max_cost
        self.steps = 0
        self.usage = NO_USAGE

    @property
    def limit_reached(self) -> Stop | None:
        """A cost that is not known may be any, so it counts as over the limit."""
        cost = self.usage.cost
        if self._max_cost is not None and (cost is None or (cost > 0 and cost >= self._max_cost)):
            return Stop.OUT_OF_MONEY
        return Stop.OUT_OF_STEPS if self.steps >= self._max_steps else None

    async def run(self, policy: Policy) -> Stop:
        """After a ProviderError it can be called again, and repeats the step that failed."""
        while not (stop := self.limit_reached):
            self._emit(StepStarted())
            reply = await self._provider.complete(policy.request(), self._emit)
            self.steps += 1
            self.usage += reply.usage
            self._emit(ReplyEnded(reply))
            results = [await self._run_tool(call) for call in policy.calls(reply)]
            if stop := policy.record(reply, results):
                break
        return stop

    async def _run_tool(self, call: ToolCall) -> ToolResult:
        self._emit(ToolStarted(call, self._toolbox.subject(call)))
        result = await self._toolbox.run(call)
        self._emit(ToolEnded(call, result))
        return result
