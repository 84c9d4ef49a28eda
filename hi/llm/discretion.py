"""Keeps a key out of a reply's deltas, even one that comes in several pieces."""

from hi.config.keys import Keys
from hi.llm.messages import Reply, Request
from hi.llm.provider import Provider, ReasoningDelta, StreamEvent, StreamSink, TextDelta, Wrapper


class Discreet(Wrapper):
    def __init__(self, inner: Provider, keys: Keys) -> None:
        super().__init__(inner)
        self._keys = keys

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        held: TextDelta | ReasoningDelta | None = None

        def pass_on(event: StreamEvent) -> None:
            nonlocal held
            if held and type(held) is not type(event):
                emit(held)
                held = None
            if not isinstance(event, TextDelta | ReasoningDelta):
                emit(event)
                return
            text = self._keys.hide(held.text + event.text if held else event.text)
            safe = len(text) - self._keys.start_of_key_at_end(text)
            held = type(event)(text[safe:]) if text[safe:] else None
            if safe:
                emit(type(event)(text[:safe]))

        reply = await self.inner.complete(request, pass_on)
        if held:
            emit(held)
        return reply
