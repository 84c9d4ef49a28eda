"""Decides when the conversation is shortened, and how.

Any change to old messages throws away the endpoint's prompt cache. So nothing is changed until a
lot can be gained, and between those times each request only adds to the last.
"""

from collections.abc import Sequence
from enum import StrEnum

from hi.agent.aside import ask_aside
from hi.agent.context import pruning
from hi.agent.context.gauge import Gauge
from hi.agent.context.summary import make_recap, request_summary
from hi.agent.events import Emit
from hi.agent.session.conversation import Conversation, size_of
from hi.agent.session.entries import Compacted
from hi.config.schema import Config
from hi.errors import HiError
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.fallback import Chain
from hi.llm.messages import Message
from hi.llm.provider import Notice
from hi.workspace.output import clip

# Shares of the window.
_ELIDE_FROM = 0.45
_SUMMARIZE_FROM = 0.8
_WORTH_A_CACHE = 0.1
_LOOK_EVERY = 0.05
_NEWEST = 0.15
_MOST_KEPT = 0.4
_SUMMARY = 0.1
_TRANSCRIPT = 0.6

_SUMMARY_CHARS = (1000, 12_000)
_NUDGE = "The context is {fill:.0%} full. When this piece of work is done, call compress."


class Kind(StrEnum):
    HYBRID = "hybrid"
    """Summarize all but the newest steps."""
    FULL = "full"
    ELIDE = "elide"
    """Drop old tool output, with no model call."""


class Compactor:
    def __init__(
        self, conversation: Conversation, models: Chain, config: Config, emit: Emit
    ) -> None:
        self.gauge = Gauge(conversation, models, config.agent.budget_tokens)
        self._conversation = conversation
        self._models = models
        self._settings = config.compaction
        self._emit = emit
        self._last_look = 0.0
        self._has_nudged = False
        self._offered_summary: str | None = None

    def offer_summary(self, summary: str) -> None:
        """The model's own. It takes effect once the step's calls all have their results."""
        self._offered_summary = summary

    async def before_request(self, *, can_compress: bool) -> None:
        await self.gauge.refresh()
        if self._offered_summary:
            self._use_offered_summary(self._offered_summary)
        if not (self._settings.auto and self._is_time_to_look()):
            return
        messages = pruning.tidy(self._conversation.messages, self._settings)
        if self.gauge.fill >= _ELIDE_FROM:
            messages = pruning.elide(messages, self._start_of_newest())
        self._keep_if_shorter(messages, by=self.gauge.chars_for(_WORTH_A_CACHE))

        if self.gauge.fill >= _SUMMARIZE_FROM:
            await self._summarize_or_warn()
        elif self.gauge.fill >= self._settings.nudge_threshold > 0 and can_compress:
            if not self._has_nudged:
                self._conversation.tell(_NUDGE.format(fill=self.gauge.fill))
            self._has_nudged = True
        self._last_look = self.gauge.fill

    async def make_room(self, overflow: ProviderError) -> bool:
        """Whether the request that overflowed is now shorter."""
        if not self._settings.auto:
            return False
        before = self._conversation.size
        await self.gauge.note_overflow(overflow.limit is not None)
        self._elide()
        others = pruning.squeeze(self._conversation.messages, self.gauge.chars_for(_MOST_KEPT))
        self._keep_if_shorter(others)
        if self.gauge.fill >= _SUMMARIZE_FROM or self._conversation.size == before:
            await self._summarize_or_warn()
        self._last_look = self.gauge.fill
        return self._conversation.size < before

    async def compact(self, kind: Kind) -> None:
        """At the user's wish. Raises HiError, with nothing lost, if it cannot be done."""
        await self.gauge.refresh()
        if kind is not Kind.ELIDE:
            await self._summarize(keep_newest=kind is Kind.HYBRID)
        elif not self._elide():
            raise HiError("there is no old tool output to drop")

    def _is_time_to_look(self) -> bool:
        """Looking costs time in step with the conversation's length."""
        marks = (_ELIDE_FROM, _SUMMARIZE_FROM, self._settings.nudge_threshold)
        fill, last = self.gauge.fill, self._last_look
        return fill >= last + _LOOK_EVERY or any(last < mark <= fill for mark in marks)

    def _elide(self) -> bool:
        tidied = pruning.tidy(self._conversation.messages, self._settings)
        return self._keep_if_shorter(pruning.elide(tidied, self._start_of_newest()))

    def _start_of_newest(self) -> int:
        most = min(self.gauge.chars_for(_NEWEST), self._conversation.size // 3)
        return self._conversation.start_of_newest(most)

    def _keep_if_shorter(self, messages: Sequence[Message], by: int = 1) -> bool:
        conversation = self._conversation
        if size_of(conversation.messages) - size_of(messages) < max(by, 1):
            return False
        entry = Compacted(tuple(messages), conversation.recap, conversation.summary)
        self._commit(entry, "dropped old tool output")
        return True

    async def _summarize_or_warn(self) -> None:
        try:
            await self._summarize(keep_newest=True)
        except HiError as error:
            text = f"the context is {self.gauge.fill:.0%} full, and was not summarized: {error}"
            self._emit(Notice(text, is_warning=True))

    async def _summarize(self, *, keep_newest: bool) -> None:
        messages = self._conversation.messages
        cut, kept = len(messages), []
        if keep_newest:
            cut = self._start_of_newest()
            most = self.gauge.chars_for(_MOST_KEPT)
            kept = pruning.squeeze(messages[cut:], most)
            # The model's own words can be too long as well. The user's are never summarized unread.
            if size_of(kept) > 2 * most and self._conversation.requests[-1:] != kept[-1:]:
                cut, kept = len(messages), []
        if all(message in self._conversation.requests[-1:] for message in messages[:cut]):
            raise HiError("there is nothing new to summarize")
        self._replace_with(await self._ask_for_summary(messages[:cut]), kept)

    async def _ask_for_summary(self, messages: Sequence[Message]) -> str:
        async def ask(share: float) -> str:
            room = self.gauge.chars_for(share)
            request = request_summary(self._conversation.summary, messages, room, self._longest)
            return await ask_aside(self._models, request, self._emit)

        try:
            return await ask(_TRANSCRIPT)
        except ProviderError as error:
            if error.kind is not ErrorKind.OVERFLOW:
                raise
        return await ask(_TRANSCRIPT / 3)

    def _use_offered_summary(self, summary: str) -> None:
        self._offered_summary = None
        messages = self._conversation.messages
        last_step = messages[self._conversation.start_of_newest(0) :]
        # The model has not yet seen the results of other calls that it made beside `compress`.
        has_news = len(last_step[0].calls) != 1
        self._replace_with(summary, last_step if has_news else [])

    @property
    def _longest(self) -> int:
        least, most = _SUMMARY_CHARS
        return max(min(self.gauge.chars_for(_SUMMARY), most), least)

    def _replace_with(self, summary: str, kept: Sequence[Message]) -> None:
        summary = clip(summary, self._longest)
        recap = make_recap(self._conversation, summary, kept, self.gauge.chars_for(1))
        self._commit(Compacted(tuple(kept), recap, summary), "summarized the conversation")
        self._has_nudged = False

    def _commit(self, entry: Compacted, what: str) -> None:
        before = self.gauge.tokens
        self._conversation.add(entry)
        self._last_look = self.gauge.fill
        self._emit(Notice(f"{what}: about {before:,} tokens to {self.gauge.tokens:,}"))
