"""Which requests are under way. It bounds their number, and knows when the server may end."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from hi.local.exchange import Refusal

_RETRY_SECONDS = 5


@dataclass(eq=False)
class Ticket:
    places: int = 0  # one for each reply
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class Admission:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.is_draining = False
        self._tickets: set[Ticket] = set()
        self._last = trio.current_time()
        self._emptied = trio.Event()

    @property
    def requests(self) -> int:
        return len(self._tickets)

    @property
    def places(self) -> int:
        return sum(ticket.places for ticket in self._tickets)

    @contextmanager
    def admit(self) -> Iterator[Ticket]:
        """Takes one place, before the body is read, so that waiting bodies are bounded too.

        Raises Refusal if there is none, and also if the block is cut short.
        """
        if self.is_draining:
            raise _closing("the server is shutting down")
        ticket = Ticket()
        self.widen(ticket, 1)
        self._tickets.add(ticket)
        try:
            with ticket.scope:
                yield ticket
            if ticket.scope.cancelled_caught:
                raise _closing("the server shut down before the reply was done")
        finally:
            self._tickets.remove(ticket)
            self._last = trio.current_time()
            if not self._tickets:
                self._emptied.set()
                self._emptied = trio.Event()

    def widen(self, ticket: Ticket, places: int) -> None:
        if places > self.capacity:
            message = f"the server takes {self.capacity} replies at a time, not {places}"
            raise Refusal(400, message)
        if self.places - ticket.places + places > self.capacity:
            message = f"the server's queue is full: it takes {self.capacity} replies at a time"
            raise Refusal(429, message, {"retry-after": str(_RETRY_SECONDS)})
        ticket.places = places

    async def wait_empty(self) -> None:
        while self._tickets:
            await self._emptied.wait()

    async def wait_idle(self, seconds: float) -> None:
        while self._tickets or trio.current_time() < self._last + seconds:
            await self.wait_empty()
            await trio.sleep_until(self._last + seconds)

    def cut_short(self) -> None:
        for ticket in self._tickets:
            ticket.scope.cancel()


def _closing(message: str) -> Refusal:
    return Refusal(503, message, {"retry-after": "1", "connection": "close"})
