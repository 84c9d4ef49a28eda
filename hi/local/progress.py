"""What a pull tells of how it is going."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Meter = Callable[[int, int], None]
"""Takes how much is done, and how much there is in all."""


class Progress:
    """Shows nothing, which subclasses change."""

    def note(self, doing: str) -> None:
        """The pull is held up by something other than its own work."""

    @contextmanager
    def task(self, doing: str, unit: str = "") -> Iterator[Meter]:
        """A piece of work. If it cannot be measured, its meter is never called."""
        yield lambda done, total: None
