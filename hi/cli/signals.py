"""Ctrl-C, SIGTERM and SIGHUP all become a cancellation, so that every clean-up runs."""

import signal
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from hi.errors import HiError, first_in


class Interrupted(HiError):
    exit_status = 130


Work = Callable[[], Awaitable[None]]


def run_until_signalled(
    work: Work,
    run: Callable[[Work], None] = trio.run,
    *,
    on_interrupt: Callable[[], None] | None = None,
) -> HiError | None:
    """Run `work` on trio, and return the failure that ended it, if any. With `on_interrupt`,
    Ctrl-C calls that instead.

    The signals are ignored from then on: an impatient second Ctrl-C must not cost the report.
    """
    failure = None
    try:
        run(partial(_race, work, on_interrupt))
    except* HiError as group:
        failure = first_in(group)
    return failure


async def _race(work: Work, on_interrupt: Callable[[], None] | None) -> None:
    async def watch() -> None:
        while await anext(signals) == signal.SIGINT and on_interrupt:
            on_interrupt()
        raise Interrupted("interrupted")

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup has asked to be left running
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)  # what the receiver puts back when it closes
    with trio.open_signal_receiver(*numbers) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            await work()
            nursery.cancel_scope.cancel()
