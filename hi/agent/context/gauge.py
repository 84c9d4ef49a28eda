"""How full the model's window is. The endpoint's last count sets the scale, so no tokenizer is
needed."""

from contextlib import suppress

import trio

from hi.agent.session.conversation import Conversation
from hi.config.model import Model
from hi.llm.errors import ProviderError
from hi.llm.fallback import Chain

# On the low side for code, so that estimates err towards fitting.
CHARS_PER_TOKEN = 3
# From Chinese to plain English. A count outside this is not believed.
_DENSEST, _SPARSEST = 1.0, 4.5
# The smallest window of today's hosted models. A smaller one shows itself by an overflow.
_ASSUMED_WINDOW = 128_000
# A vendor's list of models is worth fetching only once the window could matter.
_LOOK_UP_FROM = 12_000
_LOOK_UP_SECONDS = 5


class Gauge:
    def __init__(self, conversation: Conversation, models: Chain, budget: int | None) -> None:
        self.overhead = 0
        """The characters of the system prompt and the tools."""
        self.known_window: int | None = None
        self._conversation = conversation
        self._models = models
        self._budget = budget
        self._listed: dict[Model, int | None] = {}
        self._refused: dict[Model, int] = {}
        self._sparsest = _SPARSEST

    @property
    def window(self) -> int:
        return self.known_window or _ASSUMED_WINDOW

    @property
    def tokens(self) -> int:
        measure = self._conversation.measure
        counted = measure.tokens if measure and measure.is_current else 0
        return max(int(self._chars / self._chars_per_token), counted)

    @property
    def fill(self) -> float:
        return self.tokens / self.window

    def chars_for(self, share: float) -> int:
        """How much text takes up that share of the window."""
        return int(self.window * share * self._chars_per_token)

    async def refresh(self) -> None:
        """Find the window of the model now in use."""
        model = self._models.model
        stated = (await self._models.describe()).context
        if stated is None and model not in self._listed and self.tokens > _LOOK_UP_FROM:
            self._listed[model] = None
            with trio.move_on_after(_LOOK_UP_SECONDS), suppress(ProviderError):
                windows = {info.name: info.context for info in await self._models.list_models()}
                self._listed[model] = windows.get(model.name)
        known = (stated or self._listed.get(model), self._refused.get(model), self._budget)
        self.known_window = min(filter(None, known), default=None)

    async def note_overflow(self, is_limit_stated: bool) -> None:
        """The conversation as it stands is too long, whatever was thought."""
        if not is_limit_stated:
            self._refused[self._models.model] = max(int(self.tokens * 0.9), 1)
        await self.refresh()
        if self.fill < 1:
            self._sparsest = max(self._chars / self.window, _DENSEST)

    @property
    def _chars(self) -> int:
        return self.overhead + self._conversation.size

    @property
    def _chars_per_token(self) -> float:
        measure = self._conversation.measure
        seen = (self.overhead + measure.size) / measure.tokens if measure else CHARS_PER_TOKEN
        return max(min(seen, self._sparsest), _DENSEST)
