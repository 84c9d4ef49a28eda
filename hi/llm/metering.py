"""Reads a reply's token counts for what they tell: the cost, and whether the prompt was cut."""

import re
from dataclasses import replace

from hi.config.model import Model, Prices, Wire
from hi.llm.messages import Reply, Request, Text, ToolResult, Usage
from hi.llm.provider import Notice, Provider, StreamSink, Wrapper

_FREE = Prices(0, 0)
# Tokenizers split at the edges of words, so a text has at least about as many tokens as these.
_WORD = re.compile(r"[A-Za-z]+|\d+|[^\w\s]+")
_FEWEST_TOKENS_PER_WORD = 0.7
_SMALLEST_WINDOW = 1000


class Metered(Wrapper):
    def __init__(self, inner: Provider, model: Model) -> None:
        super().__init__(inner)
        self._model = model
        self._is_watching = model.protocol is Wire.OPENAI and model.base_url is not None

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        reply = await self.inner.complete(request, emit)
        usage = reply.usage
        if self._is_watching and _was_cut(request, usage):
            self._is_watching = False
            text = (
                f"{self._model.host} read only {usage.input:,} tokens of a longer prompt; "
                "raise its context length (for Ollama, use --provider ollama)"
            )
            emit(Notice(text, is_warning=True))
        prices = prices_of(self._model)
        if usage.cost is None and prices and (usage.total or prices is _FREE):
            return replace(reply, usage=replace(usage, cost=_cost(usage, prices)))
        return reply


def is_free(model: Model) -> bool:
    return model.prices is None and (model.base_url is None or model.protocol is Wire.OLLAMA)


def prices_of(model: Model) -> Prices | None:
    return _FREE if is_free(model) else model.prices


def may_know_cost(model: Model) -> bool:
    """Only in Chat Completions do some endpoints report it."""
    return prices_of(model) is not None or model.protocol is Wire.OPENAI


def _cost(usage: Usage, prices: Prices) -> float:
    fresh = max(usage.input - usage.cached - usage.cache_written, 0)
    return (
        fresh * prices.input
        + usage.cached * (prices.input if prices.cached is None else prices.cached)
        + usage.cache_written * (prices.input if prices.cache_write is None else prices.cache_write)
        + usage.output * prices.output
    ) / 1e6


def _was_cut(request: Request, usage: Usage) -> bool:
    parts = (part for message in request.messages for part in message.parts)
    texts = [request.system, *(p.text for p in parts if isinstance(p, Text | ToolResult))]
    read = usage.input + usage.cached  # some gateways count the two apart
    # Counting words is slow, and needless where the count is plausible for the size.
    if read < _SMALLEST_WINDOW or read * 5 > sum(map(len, texts)):
        return False
    return read < _FEWEST_TOKENS_PER_WORD * sum(len(_WORD.findall(text)) for text in texts)
