"""The marks within one line of Markdown.

Stricter than CommonMark, which would eat parts of `__init__.py`, `2*3*4`, `src/**/a/**` and
`handlers[i](x)`. Whatever is in doubt stays as it was written.
"""

import html
import re
from html.entities import html5

from hi.ui.rows import ACCENT, BOLD, DIM, Span

CODE_SPAN = r"(?<!`)(?P<ticks>`++)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)"

_TOKEN = re.compile(
    rf"""(?=[`\\!\[<h&_*~]) (?:  # a quick way past all other characters
      {CODE_SPAN}
    | \\(?P<escaped>[*_`~|\#])
    | (?<![\w\])]) !? \[ (?P<label> (?: [^\[\]] | \[ [^\[\]]*+ \] )++ ) \]
      \( (?P<target> (?: [^\s()] | \( [^\s()]*+ \) )++ (?: \ "[^"]*+" )? ) \)
    | < (?P<enclosed> https?://[^\s<>]++ ) >
    | (?P<url> https?://[!\#-'+-;=?-Z_a-z~]*[\w/=] )
    | (?P<entity> &\#?\w{{1,32}}; )
    | \b__[^\W_]\w*__\b | (?<=[^\W_])_+(?=[^\W_]) | (?<=')\*+(?=') | (?<=")\*+(?=")  # as written
    | (?P<run> \*+ | _+ | ~+ )
    )""",
    re.VERBOSE | re.ASCII,
)
# Only ASCII, since Chinese puts no blanks around what it stresses.
_WORD = re.compile(r"\w", re.ASCII)
_OPERAND_END = re.compile(r"[\w)\]]", re.ASCII)
_STYLES = {"*": "italic", "_": "italic", "**": BOLD, "__": BOLD, "~~": "strike"}
_LINK = "underline"


def inline(line: str, style: str = "") -> list[Span]:
    spans: list[Span] = []
    opened: dict[str, tuple[int, int]] = {}  # a mark's span, and where what it encloses starts
    at = 0
    for token in _TOKEN.finditer(line):
        spans.append(("", line[at : token.start()]))
        at = token.end()
        if not (run := token["run"]):
            spans += _rendered(token)
            continue
        for mark in (run[:2], run[2]) if len(run) == 3 and run[0] != "~" else (run,):
            if mark in opened and _closes(token, opened[mark][1]):
                start, _ = opened.pop(mark)
                spans[start:] = [("", ""), *_styled(spans[start + 1 :], _STYLES[mark])]
                continue
            if mark in _STYLES and _opens(token):
                opened[mark] = len(spans), at
            spans.append(("", mark))
    spans.append(("", line[at:]))
    return [span for span in _styled(spans, style) if span[1]]


def _opens(run: re.Match[str]) -> bool:
    before, after = _around(run)
    is_glob = run[0] == "*" and after in "./,)]"
    return bool(after.strip()) and not is_glob and not _OPERAND_END.match(before)


def _closes(run: re.Match[str], start: int) -> bool:
    before, after = _around(run)
    is_glob = run.string[start] == before == "/"
    is_in_word = run[0] != "**" and _WORD.match(after)
    return bool(before.strip()) and not is_glob and not is_in_word


def _around(run: re.Match[str]) -> tuple[str, str]:
    """The characters on either side, where a mark of another kind counts as punctuation."""
    start, end = run.span()
    before, after = run.string[start - 1 : start], run.string[end : end + 1]
    return before.replace("_", "*"), after.replace("_", "*")


def _rendered(token: re.Match[str]) -> list[Span]:
    if code := token["code"]:
        is_padded = code[0] == code[-1] == " " and code.strip()
        return [(ACCENT, code[1:-1] if is_padded else code)]
    if label := token["label"]:
        spans, target = inline(label, _LINK), token["target"]
        is_shown = target in (label, "".join(text for _, text in spans))
        return spans if is_shown else [*spans, (DIM, f" ({target})")]
    if url := token["enclosed"] or token["url"]:
        return [(_LINK, url)]
    if entity := token["entity"]:
        return [("", _character(entity))]
    return [("", token["escaped"] or token[0])]


def _character(entity: str) -> str:
    """The entity itself, if it stands for nothing that can be seen."""
    text = html.unescape(entity) if entity[1] == "#" else html5.get(entity[1:], "")
    return text if text == "\xa0" or (text and text.isprintable()) else entity


def _styled(spans: list[Span], outer: str) -> list[Span]:
    return [(f"{outer} {style}".strip(), text) for style, text in spans] if outer else spans
