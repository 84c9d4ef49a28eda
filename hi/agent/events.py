"""Everything that a front end or a report can learn of a turn while it runs."""

from collections.abc import Callable
from dataclasses import dataclass

from hi.llm.messages import Reply, ToolCall, ToolResult
from hi.llm.provider import StreamEvent
from hi.workspace.checks import CheckEvent


@dataclass(frozen=True)
class TurnStarted:
    style: str
    context: int | None
    """The model's window in tokens, if it is known."""


@dataclass(frozen=True)
class RoundStarted:
    """The work so far was not good enough, and the model gets another go."""

    number: int
    limit: int


@dataclass(frozen=True)
class StepStarted:
    pass


@dataclass(frozen=True)
class ReplyEnded:
    reply: Reply


@dataclass(frozen=True)
class ToolStarted:
    call: ToolCall
    subject: str


@dataclass(frozen=True)
class ToolEnded:
    call: ToolCall
    result: ToolResult


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = False
    """The user must see it even when only the answer was asked for."""


Event = (
    TurnStarted
    | RoundStarted
    | StepStarted
    | StreamEvent
    | ReplyEnded
    | ToolStarted
    | ToolEnded
    | CheckEvent
    | Notice
)
Emit = Callable[[Event], None]
