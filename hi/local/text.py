"""Turns a reply's token bytes into text that is safe to send at once."""

import codecs
from collections.abc import Sequence


class ReplyText:
    """Holds back half a character, and anything that may yet become a stop string.

    Bytes that never form a character are dropped. The text ends where a stop string is first
    completed, so it does not depend on how the bytes were cut into tokens.
    """

    def __init__(self, stops: Sequence[str]) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._stops = stops
        self._held = ""
        self.stop: str | None = None  # the one that was found

    def add(self, data: bytes) -> str:
        text = self._held + self._decoder.decode(data)
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            _, at, self.stop = min(found)
            self._held = ""
            return text[:at]
        safe = next(
            at
            for at in range(len(text) + 1)
            if at == len(text) or any(stop.startswith(text[at:]) for stop in self._stops)
        )
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        """What was held for a stop string that never came."""
        return self._held
