import pytest
import trio

from hi.config.schema import RetrySettings
from hi.llm.errors import ErrorKind, ProviderError, Unreachable, refusal
from hi.llm.retry import Retrying

BUSY = ProviderError(ErrorKind.SERVER, "busy")


class Flaky:
    def __init__(self, outcomes):
        self.outcomes = list(outcomes)

    async def complete(self, request, emit):
        outcome = self.outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def flaky(*outcomes, **settings):
    return Retrying(Flaky(outcomes), RetrySettings(**settings))


def slow_down(**headers):
    return refusal("host", 429, "slow down", {k.replace("_", "-"): v for k, v in headers.items()})


async def test_the_waits_double_up_to_the_limit_and_are_announced(events, autojump_clock):
    provider = flaky(*[BUSY] * 4, "reply", base_delay_ms=2000, max_delay_ms=10_000, jitter=False)
    assert await provider.complete(None, events.append) == "reply"
    assert [event.delay for event in events] == [2, 4, 8, 10]
    assert trio.current_time() == 24


async def test_jitter_spreads_the_waits_below_the_limit(events, autojump_clock):
    await flaky(*[BUSY] * 5, "reply", max_delay_ms=1000).complete(None, events.append)
    assert len({event.delay for event in events}) == 5
    assert all(0.75 <= event.delay <= 1 for event in events)


@pytest.mark.parametrize(
    ("settings", "retries"), [({"max_retries": 2}, 2), ({"enabled": False}, 0)]
)
async def test_the_last_failure_is_raised_when_all_tries_fail(
    settings, retries, events, autojump_clock
):
    last = ProviderError(ErrorKind.RATE_LIMIT, "last")
    with pytest.raises(ProviderError, match="last"):
        await flaky(*[BUSY] * retries, last, "too late", **settings).complete(None, events.append)


async def test_a_turn_has_an_allowance_of_its_own(events, autojump_clock):
    provider = flaky(BUSY, 1, BUSY, 2, BUSY, BUSY, 3, max_turn_retries=2)
    assert [await provider.complete(None, events.append) for _ in range(2)] == [1, 2]
    with pytest.raises(ProviderError):
        await provider.complete(None, events.append)
    provider.start_turn()
    assert await provider.complete(None, events.append) == 3


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        (slow_down(retry_after="90"), 90),
        (slow_down(retry_after="1", retry_after_ms="250"), 0.25),
        (
            slow_down(retry_after="Thu, 01 Jan 2015 00:00:42 GMT", date="1 Jan 2015 00:00:00 GMT"),
            42,
        ),
        (slow_down(retry_after="Thu, 01 Jan 2015 00:00:42 GMT"), 0),
        *((slow_down(retry_after=nonsense), 1) for nonsense in ("-5", "nan", "inf", "soon")),
    ],
)
async def test_the_wait_that_is_asked_for_is_kept(error, wait, events, autojump_clock):
    await flaky(error, "reply", jitter=False).complete(None, events.append)
    assert trio.current_time() == wait


async def test_the_wait_that_is_asked_for_can_be_ignored(events, autojump_clock):
    provider = flaky(slow_down(retry_after="9999"), "ok", jitter=False, respect_retry_after=False)
    await provider.complete(None, events.append)
    assert trio.current_time() == 1


async def test_a_wait_of_hours_is_told_and_not_sat_out(events):
    with pytest.raises(ProviderError, match=r"slow down .* 3 hours") as failure:
        await flaky(slow_down(retry_after="10800"), "reply").complete(None, events.append)
    assert failure.value.kind is ErrorKind.RATE_LIMIT and events == []


@pytest.mark.parametrize("kind", [ErrorKind.AUTH, ErrorKind.OVERFLOW, ErrorKind.UNSUPPORTED])
async def test_what_waiting_cannot_mend_is_not_retried(kind, events):
    with pytest.raises(ProviderError):
        await flaky(ProviderError(kind, "no"), "reply").complete(None, events.append)
    assert events == []


async def test_an_unreachable_endpoint_is_waited_for_only_if_it_was_there_before(
    events, autojump_clock
):
    provider = flaky(Unreachable("down"), "one", Unreachable("restarting"), "two")
    with pytest.raises(Unreachable):
        await provider.complete(None, events.append)
    assert [await provider.complete(None, events.append) for _ in range(2)] == ["one", "two"]
    assert [event.reason for event in events] == ["restarting"]
