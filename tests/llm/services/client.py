"""hi's end of a scripted service. It is the only module here that imports hi."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from hi.config.model import Model, Wire
from hi.config.schema import Config, RetrySettings
from hi.llm.connect import open_provider
from hi.llm.errors import ProviderError
from hi.llm.messages import Message, Request, Role, ToolResult, ToolSpec
from hi.llm.provider import ShapeChanged
from tests.llm.services.base import KEY

PATH = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = (ToolSpec("read", "Read a file.", PATH), ToolSpec("list", "List a folder.", PATH))
HELLO = Message.user("Hi")


class Client:
    def __init__(self, provider):
        self.provider, self.events = provider, []

    async def ask(self, *messages, **fields):
        request = replace(Request("Be brief.", messages or (HELLO,), TOOLS), **fields)
        return await self.provider.complete(request, self.events.append)

    async def fail(self, *messages, **fields):
        with pytest.raises(ProviderError) as caught:
            await self.ask(*messages, **fields)
        return caught.value

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def streamed(self, kind):
        return "".join(event.text for event in self.seen(kind))

    @property
    def losses(self):
        return [event.loss for event in self.seen(ShapeChanged) if event.loss]


@asynccontextmanager
async def connect(service, retries=False, **settings):
    """A Client of the service's usual model, but for `settings`, which are fields of Model."""
    model = replace(Model(service.model, service.url, Wire(service.wire), KEY), **settings)
    config = Config(retry=RetrySettings(enabled=retries, base_delay_ms=1))
    async with open_provider(model, config, env={}) as provider:
        await provider.describe()  # as a turn does before its first request
        yield Client(provider)


def answered(reply):
    """The history after HELLO, the reply, and a result for each of its calls."""
    results = tuple(ToolResult(call.id, "ok") for call in reply.message.calls)
    return HELLO, reply.message, Message(Role.USER, results) if results else Message.user("Go on")
