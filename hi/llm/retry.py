"""Sends a request again after a failure that may pass. Each try starts clean."""

import itertools
import random

import trio

from hi.config.schema import RetrySettings
from hi.llm.errors import ProviderError, Unreachable
from hi.llm.messages import Reply, Request
from hi.llm.provider import Provider, RetryScheduled, StreamSink, Wrapper

# A limit per minute passes well within this. A longer wait is a quota, better told than sat out.
_LONGEST_WAIT_SECONDS = 300


class Retrying(Wrapper):
    def __init__(self, inner: Provider, settings: RetrySettings) -> None:
        super().__init__(inner)
        self._settings = settings
        self._was_reached = False
        self._retries_in_turn = 0

    def start_turn(self) -> None:
        self._retries_in_turn = 0

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        for retries in itertools.count():
            try:
                reply = await self.inner.complete(request, emit)
                break
            except ProviderError as error:
                # An endpoint that was never there is a wrong URL or a server that is not running,
                # and waiting mends neither. One that was there may be restarting.
                self._was_reached |= not isinstance(error, Unreachable)
                if not (error.is_transient and self._was_reached and self._may_retry(retries)):
                    raise
                delay = self._delay(error, retries)
                emit(RetryScheduled(str(error), delay))
            self._retries_in_turn += 1
            await trio.sleep(delay)
        self._was_reached = True
        return reply

    def _may_retry(self, retries: int) -> bool:
        settings = self._settings
        has_room = self._retries_in_turn < settings.max_turn_retries
        return settings.enabled and retries < settings.max_retries and has_room

    def _delay(self, error: ProviderError, retries: int) -> float:
        settings = self._settings
        # Jitter keeps agents that failed together from coming back together.
        jitter = random.uniform(0, 0.25) if settings.jitter else 0
        if error.retry_after is None or not settings.respect_retry_after:
            longest = min(settings.base_delay_ms << min(retries, 40), settings.max_delay_ms)
            return longest / 1000 * (1 - jitter)
        if error.retry_after > max(_LONGEST_WAIT_SECONDS, settings.max_delay_ms / 1000):
            minutes = error.retry_after / 60
            wait = f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
            raise ProviderError(
                error.kind, f"{error} (it asks for a wait of {wait})", is_final=True
            )
        return error.retry_after + jitter
