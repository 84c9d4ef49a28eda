"""A model's reply, rendered while it arrives.

The rows depend only on the text, not on how it was cut. What later text cannot change is parsed
once and wrapped once for each width; the rest is small, and is done afresh for each new piece.
"""

from collections.abc import Iterable, Sequence

from hi.ui.markdown.blocks import Block, Parser
from hi.ui.rows import Row


class Markdown:
    def __init__(self, text: str = "") -> None:
        self._unread = [text]
        self._parser = Parser()
        self._draft: list[Block] = []
        self._layout = _Layout(0)

    def add(self, text: str) -> None:
        self._unread.append(text)

    def rows(self, width: int) -> Sequence[Row]:
        """All rows so far, with no blank one at either end. Good until the next call."""
        if not self._unread and width == self._layout.width:
            return self._layout.rows
        if self._unread:
            self._parser.read("".join(self._unread))
            self._unread.clear()
            self._draft = self._parser.draft()
        if width != self._layout.width:
            self._layout = _Layout(width)
        self._layout.update(self._parser.settled, self._draft)
        return self._layout.rows


class _Layout:
    def __init__(self, width: int) -> None:
        self.width = width
        self.rows: list[Row] = []
        self._settled_blocks = self._settled_rows = self._blanks = 0

    def update(self, settled: Sequence[Block], draft: Sequence[Block]) -> None:
        del self.rows[self._settled_rows :]
        self._blanks = self._place(settled[self._settled_blocks :])
        self._settled_blocks, self._settled_rows = len(settled), len(self.rows)
        self._place(draft)

    def _place(self, blocks: Iterable[Block]) -> int:
        """Blank rows wait for a row to follow them. Returns how many are waiting."""
        blanks = self._blanks
        for block in blocks:
            for row in block.rows(self.width):
                if any(text.strip() for _, text in row):
                    self.rows += [()] * blanks
                    self.rows.append(row)
                    blanks = 0
                elif self.rows:
                    blanks += 1
        return blanks
