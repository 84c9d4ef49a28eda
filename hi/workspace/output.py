"""Output of any length in bounded memory: its head, its tail, and a note of what lay between."""

import re


class HeadAndTail:
    def __init__(self, limit: int) -> None:
        # Errors and summaries come last, so the tail gets the larger share.
        self._head_limit = limit // 3
        self._tail_limit = limit - self._head_limit
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._tail_limit]

    def take(self) -> bytes:
        """All that was added since the last time."""
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {left_out:,} bytes left out ...]\n".encode() if left_out else b""
        data = b"".join([self._head, gap, self._tail])
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        return data


def without_colours(text: str) -> str:
    """They mean nothing to a model, and hide a runner's summary."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", text)


def clip(text: str, limit: int) -> str:
    """The head and tail of `text`, in about `limit` bytes."""
    kept = HeadAndTail(limit)
    kept.add(text.encode(errors="replace"))
    return without_colours(kept.take().decode(errors="replace"))
