"""Sends a request again after a failure that may pass. Each try starts clean."""

import random

import trio

from hi.llm.errors import ProviderError, Unreachable
from hi.llm.messages import Reply, Request
from hi.llm.provider import ModelInfo, Provider, RetryScheduled, StreamSink

_DELAYS = (0.5, 1.5, 4.5)


class Retrying:
    def __init__(self, inner: Provider) -> None:
        self._inner = inner
        self._was_reached = False

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        for longest in _DELAYS:
            try:
                reply = await self._inner.complete(request, emit)
            except ProviderError as error:
                # An endpoint that was never there is a wrong URL or a server that is not running,
                # and waiting mends neither. One that was there may be restarting.
                self._was_reached |= not isinstance(error, Unreachable)
                if not (error.is_transient and self._was_reached):
                    raise
                # Jitter keeps agents that failed together from coming back together.
                delay = longest * random.uniform(0.75, 1)
                emit(RetryScheduled(str(error), delay))
                await trio.sleep(delay)
            else:
                self._was_reached = True
                return reply
        return await self._inner.complete(request, emit)

    async def describe(self) -> ModelInfo:
        return await self._inner.describe()
