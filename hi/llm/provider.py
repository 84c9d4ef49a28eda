"""What the agent needs of a model, and what it hears while it waits for one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from hi.llm.messages import Reply, Request


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class RetryScheduled:
    """The request failed and will be sent again. Its deltas so far are void."""

    reason: str
    delay: float


StreamEvent = TextDelta | ReasoningDelta | RetryScheduled
StreamSink = Callable[[StreamEvent], None]


@dataclass(frozen=True)
class ModelInfo:
    """What an endpoint says of a model. None means that it does not say."""

    parameters: int | None = None
    context: int | None = None
    tools: bool | None = None


class Provider(Protocol):
    # Events go to a callback because an async generator cannot safely hold a cancel scope.
    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        """Stream one reply to `emit` and return it whole, or raise ProviderError."""

    async def describe(self) -> ModelInfo:
        """Whatever can be learnt of the model without a long wait."""
