import pytest
import trio

from hi.llm.errors import ErrorKind, ProviderError, Unreachable
from hi.llm.retry import Retrying

BUSY = ProviderError(ErrorKind.SERVER, "busy")


class Flaky:
    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)

    async def complete(self, request, emit):
        outcome = self.outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


async def test_the_waits_grow_and_are_announced(events, autojump_clock):
    assert await Retrying(Flaky(BUSY, BUSY, BUSY, "reply")).complete(None, events.append) == "reply"
    first, second, third = (event.delay for event in events)
    assert 0 < 2 * first < second < third / 2
    assert trio.current_time() == pytest.approx(first + second + third)


async def test_the_last_failure_is_raised_when_all_tries_fail(events, autojump_clock):
    last = ProviderError(ErrorKind.RATE_LIMIT, "last")
    with pytest.raises(ProviderError, match="last"):
        await Retrying(Flaky(BUSY, BUSY, BUSY, last, "too late")).complete(None, events.append)


@pytest.mark.parametrize("kind", [ErrorKind.AUTH, ErrorKind.OVERFLOW, ErrorKind.UNSUPPORTED])
async def test_what_waiting_cannot_mend_is_not_retried(kind, events):
    with pytest.raises(ProviderError):
        await Retrying(Flaky(ProviderError(kind, "no"), "reply")).complete(None, events.append)
    assert events == []


async def test_an_unreachable_endpoint_is_waited_for_only_if_it_was_there_before(
    events, autojump_clock
):
    provider = Retrying(Flaky(Unreachable("down"), "one", Unreachable("restarting"), "two"))
    with pytest.raises(Unreachable):
        await provider.complete(None, events.append)
    assert [await provider.complete(None, events.append) for _ in range(2)] == ["one", "two"]
    assert [event.reason for event in events] == ["restarting"]
