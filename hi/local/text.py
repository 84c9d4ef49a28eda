"""Ends a reply's text at a stop string, and never lets a part of one out."""

from collections.abc import Sequence


def held_from(text: str, tags: Sequence[str]) -> int:
    """Where the end of `text` may be the start of a tag."""
    earliest = max(0, len(text) - max(map(len, tags), default=0))
    starts = (at for at in range(earliest, len(text)) for tag in tags if tag.startswith(text[at:]))
    return next(starts, len(text))


class ReplyText:
    """The text ends where a stop string is first completed, however it was cut into tokens."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.stop: str | None = None  # the one that was found

    def add(self, more: str) -> str:
        text = self._held + more
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            _, at, self.stop = min(found)
            self._held = ""
            return text[:at]
        safe = held_from(text, self._stops)
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        """What was held for a stop string that never came."""
        held, self._held = self._held, ""
        return held
