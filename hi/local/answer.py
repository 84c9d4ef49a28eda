"""Runs the replies of one order, and sends them: as a stream of events, or whole."""

import json
from collections.abc import Iterable, Iterator, Sequence
from math import inf

import trio

from hi.local.apis.common import Failure, Order, Writer
from hi.local.apis.fields import Json
from hi.local.chat import ChatModel, Prompt
from hi.local.exchange import Exchange
from hi.local.metrics import Metrics
from hi.local.request import Ending, GenerationError, Piece

# Reading a long prompt can take minutes, and clients and proxies give up on a silent stream.
PING_SECONDS = 10

_News = tuple[int, Piece | Ending | GenerationError]  # of one choice


async def answer(
    model: ChatModel, order: Order, prompts: Sequence[Prompt], exchange: Exchange, metrics: Metrics
) -> None:
    """Raises GenerationError, having left the response unfinished."""
    writer = order.writer
    # Unbounded, so that a slow reader keeps no pages; the context bounds it.
    report, news = trio.open_memory_channel[_News](inf)

    async def reply(choice: int) -> None:
        start, has_begun = trio.current_time(), False

        async def on_piece(piece: Piece) -> None:
            nonlocal has_begun
            if not has_begun:
                has_begun = True
                metrics.first_piece.add(trio.current_time() - start)
            report.send_nowait((choice, piece))

        prompt, variant = divmod(choice, order.n)
        try:
            ending = await model.reply(prompts[prompt], on_piece, choice=variant)
        except GenerationError as error:
            report.send_nowait((choice, error))
        else:
            metrics.count_reply(ending, trio.current_time() - start)
            report.send_nowait((choice, ending))

    async def emit(events: Iterator[Json]) -> None:
        if order.stream:
            await exchange.write(_encode(writer, events))
        else:
            list(events)

    async def relay(unfinished: int) -> GenerationError | None:
        while unfinished:
            with trio.move_on_after(PING_SECONDS if order.stream else inf) as silence:
                choice, item = await news.receive()
            if silence.cancelled_caught:
                await exchange.write(_encode(writer, writer.ping()) or b": ping\n\n")
            elif isinstance(item, GenerationError):
                return item
            elif isinstance(item, Ending):
                unfinished -= 1
                await emit(writer.end(choice, item))
            else:
                await emit(writer.add(choice, item))
        return None

    if order.stream:
        exchange.start_stream()
    await emit(writer.start(len(prompts[0].tokens)))
    async with trio.open_nursery() as nursery:
        for choice in range(len(prompts) * order.n):
            nursery.start_soon(reply, choice)
        error = await relay(len(prompts) * order.n)
        nursery.cancel_scope.cancel()
    if error:
        raise error
    if order.stream:
        await exchange.finish(writer.last_words)
    else:
        await exchange.send_json(writer.whole())


async def break_off(writer: Writer, exchange: Exchange, failure: Failure) -> None:
    """Ends a stream that has begun."""
    await exchange.finish(_encode(writer, writer.fail(failure)), failure.status)


def _encode(writer: Writer, events: Iterable[Json]) -> bytes:
    def frame(event: Json) -> str:
        name = f"event: {event['type']}\n" if writer.names_events else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return "".join(map(frame, events)).encode()
