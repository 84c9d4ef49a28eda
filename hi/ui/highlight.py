"""Source code in the terminal's own colours. Colouring never changes the text."""

from collections.abc import Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from hi.ui.rows import BAD, BOLD, DIM, GOOD, Row, Span

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# The lexers are regular expressions, and some are quadratic. What is longer stays plain.
_LONGEST_LINE = 500
_LONGEST_CODE = 200_000

# Code that is still arriving is lexed again with each piece, so its start is let go: when that
# does no harm, which is tried every few lines, and in any case at this many characters.
_TRY_EVERY = 24
_LONGEST_UNSETTLED = 8_000
# Many lexers know a comment or a string only once they can see its end.
_ENDINGS = ("EOF", 'x */ --> """ ` ]] </style></script>')

_STYLES = {
    "Comment": DIM,
    "Comment.Preproc": "ansimagenta",
    "Comment.PreprocFile": "ansigreen",
    "Generic.Deleted": BAD,
    "Generic.Emph": "italic",
    "Generic.Error": BAD,
    "Generic.Heading": BOLD,
    "Generic.Inserted": GOOD,
    "Generic.Prompt": DIM,
    "Generic.Strong": BOLD,
    "Generic.Subheading": "ansicyan",
    "Keyword": "ansimagenta",
    "Keyword.Constant": "ansiyellow",
    "Keyword.Type": "ansicyan",
    "Literal.Number": "ansiyellow",
    "Literal.String": "ansigreen",
    "Literal.String.Escape": "ansicyan",
    "Literal.String.Interpol": "ansicyan",
    "Name.Attribute": "ansicyan",
    "Name.Builtin": "ansicyan",
    "Name.Builtin.Pseudo": "",
    "Name.Class": "ansibrightblue",
    "Name.Decorator": "ansiyellow",
    "Name.Exception": "ansicyan",
    "Name.Function": "ansibrightblue",
    "Name.Tag": "ansibrightblue",
    "Name.Variable": "ansicyan",
    "Operator.Word": "ansimagenta",
}


def highlighted(code: str, language: str) -> list[Row]:
    """A row for each of `code.split("\\n")`. `language` is a fence's info word or a file name."""
    lines = code.replace("\r", "").split("\n")
    plain: list[Row] = [[("", line)] if line else [] for line in lines]
    name = _lexer_name(language) if language and 0 < len(code) <= _LONGEST_CODE else None
    if name is None:
        return plain
    short = "".join(f"{line}\n" if len(line) <= _LONGEST_LINE else "\n" for line in lines)
    rows = _lex(short, _lexer(name))
    if len(rows) != len(lines):
        return plain
    return [
        row if "".join(text for _, text in row) == line else fallback
        for row, line, fallback in zip(rows, lines, plain, strict=True)
    ]


def unfinished(lines: Sequence[str], language: str) -> list[Row]:
    """Highlights lines that may stop in the middle of a comment or a string."""
    return _with_endings(lines, language)[: len(lines)] if lines else []


def settled(lines: Sequence[str], language: str) -> list[Row]:
    """Rows for the first of `lines`, if the rest can do without them. Ask after each new line."""
    if sum(map(len, lines)) + len(lines) > _LONGEST_UNSETTLED:
        return unfinished(lines, language)
    if len(lines) % _TRY_EVERY:
        return []
    # A lexer is likeliest to be in its first state where the code is least indented.
    cut = min(
        range(len(lines) - 12, len(lines) - 2),
        key=lambda at: (len(lines[at]) - len(lines[at].lstrip()), bool(lines[at]), -at),
    )
    rows = _with_endings(lines, language)
    return rows[:cut] if rows[cut:] == _with_endings(lines[cut:], language) else []


def _with_endings(lines: Sequence[str], language: str) -> list[Row]:
    return highlighted("\n".join([*lines, *_ENDINGS]), language)


def _lex(code: str, lexer: "Lexer") -> list[Row]:
    rows: list[Row] = []
    row: list[Span] = []
    for _, kind, token in lexer.get_tokens_unprocessed(code):
        style = _style(kind)
        for number, text in enumerate(token.split("\n")):
            if number:
                rows.append(row)
                row = []
            if row and row[-1][0] == style:
                row[-1] = (style, row[-1][1] + text)
            elif text:
                row.append((style, text))
    return rows


@cache
def _style(kind: tuple[str, ...]) -> str:
    return _STYLES.get(".".join(kind), _style(kind[:-1])) if kind else ""


@cache
def _lexer(name: str) -> "Lexer":
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(name, startinline=True)  # PHP is mostly quoted without its <?php


def _lexer_name(language: str) -> str | None:
    path, names = PurePosixPath(language.lower()), _lexer_names()
    return names.get(path.name) or names.get(f"*{path.suffix or '.' + path.name}")


@cache
def _lexer_names() -> dict[str, str]:
    """By alias, file name and "*.suffix". Pygments' own lookups scan for plugins, which is slow."""
    from pygments.lexers import get_all_lexers

    names: dict[str, str] = {}
    for _, aliases, patterns, _ in get_all_lexers(plugins=False):
        for key in map(str.lower, (*aliases, *patterns) if aliases else ()):
            if key not in names or key.removeprefix("*.") in aliases:
                names[key] = aliases[0]
    return names
