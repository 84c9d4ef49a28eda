"""Draws text that is being edited, scrolled so that the cursor is in view."""

from prompt_toolkit.buffer import Buffer

from hi.ui.rows import CURSOR, DIM, Row, fit, wrap


def editing(
    buffer: Buffer, width: int, height: int, margin: Row, hint: str = "", *, is_secret: bool = False
) -> list[Row]:
    text, cursor = buffer.text, buffer.cursor_position
    if not text:
        return [fit([*margin, CURSOR, (DIM, hint)], width) if width > 4 else [CURSOR]]
    # Only what is near the cursor is laid out. The start moves in leaps, so the lines hold still.
    reach = max(width * height, 500)
    start = max(cursor // reach - 1, 0) * reach
    before, after = text[start:cursor], text[cursor : cursor + reach]
    if is_secret:
        before, after = "•" * len(before), "•" * len(after)
    # The last column is left for the cursor.
    rows = wrap([("", before), CURSOR, ("", after)], width - 1, margin)
    at = next(at for at, row in enumerate(rows) if CURSOR in row)
    top = max(min(at - height // 2, len(rows) - height), 0)
    return rows[top : top + height]
