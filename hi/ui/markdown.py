"""A model's reply, rendered while it arrives."""

from collections.abc import Sequence

from hi.ui.rows import Row, wrap


class Markdown:
    def __init__(self, text: str = "") -> None:
        self._pieces = [text]

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def rows(self, width: int) -> Sequence[Row]:
        text = "".join(self._pieces).strip()
        return wrap([("", text)], width) if text else []
