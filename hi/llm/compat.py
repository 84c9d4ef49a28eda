"""Makes a Provider of an adapter, and finds by trial a shape of request that the endpoint takes."""

import logging
from dataclasses import replace

from hi.config.model import Compat
from hi.llm.adapters.base import Adapter, Alternative
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.messages import Reply, Request
from hi.llm.provider import ModelInfo, ShapeChanged, StreamSink

_log = logging.getLogger(__name__)

_MOST_SHAPES = 10


class Adapting:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._model = adapter.model
        self._info: ModelInfo | None = None

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        """A shape is kept and announced only once it has worked, so a wrong guess costs nothing."""
        adapter = self._adapter
        refused: list[object] = []
        taken: dict[str, Alternative] = {}
        while True:
            try:
                reply = await adapter.complete(request, emit)
            except ProviderError as error:
                if error.kind is ErrorKind.OVERFLOW and (wider := adapter.with_more_room(request)):
                    adapter = self._adapter = wider
                    continue
                if error.limit and self._info:
                    self._info = replace(self._info, context=error.limit)
                if not self._may_simplify(error) or len(refused) == _MOST_SHAPES:
                    raise
                refused.append(adapter.wire_form(request))
                others = adapter.alternatives(error.words)
                untried = (o for o in others if o.adapter.wire_form(request) not in refused)
                if (other := next(untried, None)) is None:
                    raise
                _log.info("%s; trying %s", error, other.name)
                adapter, taken[other.name] = other.adapter, other
            else:
                break
        if taken:
            self._adapter = adapter
        for other in taken.values():
            emit(ShapeChanged(other.name, other.loss and f"{self._model.name} {other.loss}"))
        return reply

    async def describe(self) -> ModelInfo:
        if self._info is None:
            self._adapter, info = await self._adapter.describe()
            self._info = replace(info, context=self._model.context_window or info.context)
        return self._info

    async def list_models(self) -> list[ModelInfo]:
        return await self._adapter.list_models()

    def _may_simplify(self, error: ProviderError) -> bool:
        is_refusal = error.kind is ErrorKind.UNSUPPORTED and bool(error.words)
        return is_refusal and self._model.compat is Compat.AUTO
