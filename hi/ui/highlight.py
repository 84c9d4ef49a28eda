"""Source code in the terminal's own colours."""

from hi.ui.rows import Row


def highlighted(code: str, language: str) -> list[Row]:
    """A row for each line. `language` is a fence's info word or a file name."""
    return [[("", line)] for line in code.removesuffix("\n").split("\n")]
