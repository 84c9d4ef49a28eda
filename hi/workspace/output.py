"""Output of any length in bounded memory: its head, its tail, and a note of what lay between."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class HeadAndTail:
    def __init__(self, limit: int) -> None:
        # Errors and summaries come last, so the tail gets the larger share.
        self._head_limit = limit // 3
        self._tail_limit = limit - self._head_limit
        self._head = b""
        self._tail = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._tail_limit]

    def text(self) -> str:
        """Without colours, which mean nothing to a model and hide a runner's summary."""
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {left_out:,} bytes left out ...]\n".encode() if left_out else b""
        return _COLOUR.sub("", (self._head + gap + self._tail).decode(errors="replace"))


def clip(text: str, limit: int) -> str:
    """The head and tail of `text`, in about `limit` bytes."""
    kept = HeadAndTail(limit)
    kept.add(text.encode(errors="replace"))
    return kept.text()
