"""Finds the simple commands in a shell's command line, however deeply they are nested.

It follows bash's grammar, but rejects nothing: a shell runs what comes before a syntax error, and
other shells accept more. What is left open ends with the text.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hi.tools.tool import ToolError

DEEPEST = 40

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_BROKEN_TOKEN = re.compile(r"[$<>&|;(][\w<>&|;(]{0,99}+(?:\\\n[\w<>&|;(]*)+")
_REDIRECT = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-|<<|<>|<&|>>|>&|>\||[<>](?!\())|(&>>?)")
_SEPARATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;|\n]|&(?!>)")
_BARE_WORD = re.compile(r"[^\s;&|<>()]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^]\s;&|<>()$`'\"\\]*\])?\+?=")
_FUNCTION = re.compile(r"function[ \t]+([\w:.-]+)(?:[ \t]*\([ \t]*\))?|([\w:.-]+)[ \t]*\([ \t]*\)")
_PARAMETER = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_UNQUOTED = re.compile(r"[^ \t\n;&|<>()\\'\"$`]+")
_QUOTED = re.compile(r"[^\\\"$`]+")
_C_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([\da-fA-F]{1,2})|u([\da-fA-F]{1,4})|(.))", re.DOTALL)
_C_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
# Words that only lead to a command, or close a block of them.
_KEYWORDS = {"!", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "coproc"}


class Expansion(NamedTuple):
    """A part of a word that the shell replaces."""

    source: str
    variable: str = ""
    commands: tuple["Command", ...] = ()
    is_quoted: bool = False

    @property
    def is_plain(self) -> bool:
        """Arithmetic and `${x@P}` are not: they can run a command that is held in a variable."""
        is_variable = re.fullmatch(r"~|\$.|\$\w+|\$\{\w+\}", self.source)
        return bool(is_variable) or re.match(r"`|[$<>]\((?!\()", self.source) is not None


Word = tuple[str | Expansion, ...]


@dataclass
class Redirect:
    operator: str
    target: Word
    """For a here-document, its text."""

    @property
    def writes(self) -> bool:
        is_copy = self.operator == ">&" and re.fullmatch(r"\d+|-", spelling(self.target))
        return ">" in self.operator and not is_copy


@dataclass(frozen=True)
class Place:
    """What surrounds a command."""

    piped_from: tuple["Command", ...] = ()
    subshells: tuple[int, ...] = ()
    function: str = ""


@dataclass(eq=False)
class Command:
    place: Place
    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    is_background: bool = False


def parse(text: str) -> list[Command]:
    """Every command, each after those that are substituted into its words."""
    parser = _Parser(text, [], itertools.count(), 0)
    parser.script(Place())
    return parser.commands


def spelling(word: Word) -> str:
    """Without its quotes, and with its expansions as they were written."""
    return "".join(part if isinstance(part, str) else part.source for part in word)


class _Parser:
    def __init__(self, text: str, commands: list[Command], ids: Iterator[int], depth: int) -> None:
        self.commands = commands
        self._text = text
        self._at = 0
        self._ids = ids
        self._depth = depth
        self._documents: list[tuple[Redirect, bool]] = []
        """Those that start on the next line, and whether their text is expanded."""

    def script(self, place: Place, *closers: str) -> str:
        """Read commands up to one of `closers`, and return the one that came."""
        with self._nested():
            here, stage = place, len(self.commands)
            while self._skip_blanks():
                if closer := self._closer(closers):
                    return closer
                if not (separator := self._separator()):
                    self._command(here)
                    continue
                ended = tuple(self.commands[stage:])
                if separator == "&" and ended:
                    ended[-1].is_background = True
                if separator in ("|", "|&"):
                    here = replace(place, piped_from=ended)
                elif ended:  # else it is the line break after a `|`
                    here = place
                stage = len(self.commands)
            return ""

    def _command(self, place: Place) -> None:
        if function := self._take(_FUNCTION):
            while self._skip_blanks() and self._text[self._at] == "\n":
                self._separator()
            with self._nested():
                self._command(replace(place, function=function[1] or function[2]))
        elif self._is_at_arithmetic("(("):
            self.commands.append(Command(place, words=[(self._enclosed(place, "((", "()"),)]))
        elif self._take_text("("):
            self.script(self._subshell(place), ")")
        elif self._take_keyword("{"):
            self.script(place, "}")
        elif self._take_keyword("case"):
            self._case(place)
        elif self._take_keyword("[["):
            self._test(place)
        elif not (self._take_keyword(*_KEYWORDS) or self._take_text(")")):
            self._simple(place)

    def _simple(self, place: Place) -> None:
        command = Command(place)
        while self._skip_blanks():
            if operator := self._take(_REDIRECT):
                command.redirects.append(self._redirect(place, operator[1] or operator[2]))
                continue
            start = self._at
            if not (word := self._word(place)):
                break
            if _ASSIGNMENT.match(self._text, start) and not command.words:
                command.assignments.append(word)
            else:
                command.words.append(word)
            if self._is_at_block(command):
                break
        self.commands.append(command)

    def _is_at_block(self, command: Command) -> bool:
        """Whether a keyword may come next, as in `time { x; }` and `for x do`."""
        if len(command.words) > 2:
            return False
        self._skip_blanks()
        upcoming = _BARE_WORD.match(self._text, self._at)
        match [*map(spelling, command.words), upcoming and upcoming[0]]:
            case ["for" | "select", _, "do"]:
                return True
            case ["time", keyword] | ["time", "-p", keyword]:
                return keyword in {*_KEYWORDS, "{", "case", "[["}
        return False

    def _case(self, place: Place) -> None:
        self._skip_blanks()
        self._word(place)
        while self._skip_blanks() and not self._take_keyword("esac"):
            if self._take_text(")"):
                if self.script(place, ";;&", ";;", ";&", "esac") == "esac":
                    return
            elif not (self._word(place) or self._separator()):
                self._at += 1

    def _test(self, place: Place) -> None:
        """Inside `[[ ]]`, operators such as `<` and `&&` are only words."""
        words: list[Word] = [("[[",)]
        while self._skip_blanks() and not self._take_keyword("]]"):
            if self._text[self._at] == ";":
                break
            if word := self._word(place):
                words.append(word)
            else:
                words.append((self._separator() or self._take_character(),))
        self.commands.append(Command(place, words=[*words, ("]]",)]))

    def _redirect(self, place: Place, operator: str) -> Redirect:
        self._skip_blanks()
        start = self._at
        redirect = Redirect(operator, self._word(place))
        if operator in ("<<", "<<-"):
            is_quoted = re.search(r"['\"]|\\[^\n]", self._text[start : self._at])
            self._documents.append((redirect, not is_quoted))
        return redirect

    def _separator(self) -> str:
        found = self._take(_SEPARATOR)
        if found and found[0] == "\n":
            documents, self._documents = self._documents, []
            for redirect, is_expanded in documents:
                text = self._document(redirect, is_expanded)
                redirect.target = self._inner(text)._quoted(Place(), "") if is_expanded else (text,)
        return found[0] if found else ""

    def _document(self, redirect: Redirect, is_expanded: bool) -> str:
        line_pattern = re.compile(r"((?:\\.|[^\n])*+)\n?" if is_expanded else r"([^\n]*)\n?", re.S)
        delimiter, lines = spelling(redirect.target), []
        while self._at < len(self._text) and (found := self._take(line_pattern)):
            line = found[1].lstrip("\t") if redirect.operator == "<<-" else found[1]
            if line.replace("\\\n", "") == delimiter:
                break
            if self._depth > 1 and line.startswith(f"{delimiter})"):  # bash lets `$(` end so
                self._at = found.end(1) - len(line) + len(delimiter)
                break
            lines.append(f"{line}\n")
        return "".join(lines)

    def _word(self, place: Place) -> Word:
        """Empty if no word starts here."""
        parts: list[str | Expansion] = []
        start = self._at
        if self._take(re.compile(r"~(?=[/\s;&|<>()]|$)")):
            parts.append(Expansion("~", "HOME", is_quoted=True))
        while self._mend_token():
            if plain := self._take(_UNQUOTED):
                parts.append(plain[0])
            elif self._take_text("\\\n"):
                continue
            elif self._take_text("\\"):
                parts.append(self._take_character() or "\\")
            elif quoted := self._take(re.compile(r"'([^']*)'?")):
                parts.append(quoted[1])
            elif quoted := self._take(re.compile(r"\$'((?:\\.|[^'])*+)'?", re.DOTALL)):
                parts.append(_C_ESCAPE.sub(_unescape, quoted[1]).partition("\0")[0])
            elif self._take_text('"') or self._take_text('$"'):
                parts += self._quoted(place, '"') or ("",)
            elif self._text.startswith(("$", "`", "<(", ">("), self._at):
                parts.append(self._expansion(place, is_quoted=False))
            elif self._text[self._at] == "(" and _ASSIGNMENT.fullmatch(self._text, start, self._at):
                parts.append(self._array(place))
            else:
                break
        return tuple(parts)

    def _array(self, place: Place) -> Expansion:
        start, first = self._at, len(self.commands)
        self._at += 1
        with self._nested():
            while self._skip_blanks() and not self._take_text(")"):
                if not (self._word(place) or self._separator()):
                    self._at += 1
        return Expansion(self._text[start : self._at], commands=tuple(self.commands[first:]))

    def _quoted(self, place: Place, closer: str) -> Word:
        """The inside of double quotes, or with no `closer`, of a here-document."""
        parts: list[str | Expansion] = []
        while self._at < len(self._text) and not (closer and self._take_text(closer)):
            if plain := self._take(_QUOTED):
                parts.append(plain[0])
            elif escaped := self._take(re.compile(rf"\\([$`\\\n{closer}])")):
                parts.append(escaped[1].replace("\n", ""))
            elif self._text[self._at] in "$`":
                parts.append(self._expansion(place, is_quoted=True))
            else:
                parts.append(self._take_character())
        return tuple(parts)

    def _expansion(self, place: Place, *, is_quoted: bool) -> str | Expansion:
        self._mend_token()
        start, first, variable = self._at, len(self.commands), ""
        if self._is_at_arithmetic("$(("):
            return self._enclosed(place, "$((", "()")
        if self._text.startswith("$[", start):
            return self._enclosed(place, "$[", "[]")
        if self._text.startswith("${", start):
            name = _PARAMETER.match(self._text, start + 2)
            braces = self._enclosed(place, "${", "\0}", is_quoted=is_quoted)
            return braces._replace(variable=name[0] if name else "")
        if self._take(re.compile(r"[$<>]\(")):
            # A here-document that was opened outside starts on a line outside.
            waiting, self._documents = self._documents, []
            self.script(self._subshell(place), ")")
            self._documents = waiting + self._documents
        elif inside := self._take(re.compile(r"`((?:\\.|[^`])*+)`?", re.DOTALL)):
            text = re.sub(r'\\([$`\\"])' if is_quoted else r"\\([$`\\])", r"\1", inside[1])
            self._inner(text).script(self._subshell(place))
        elif self._take_text("$") and (name := self._take(_PARAMETER)):
            variable = name[0]
        else:
            return "$"
        source = self._text[start : self._at]
        return Expansion(source, variable, tuple(self.commands[first:]), is_quoted)

    def _enclosed(self, place: Place, opener: str, pair: str, is_quoted: bool = True) -> Expansion:
        """Arithmetic or `${...}`, in which only further expansions matter."""
        start, first = self._at, len(self.commands)
        self._at += len(opener)
        unclosed = max(opener.count(pair[0]), 1)
        with self._nested():
            while unclosed and self._at < len(self._text):
                character = self._text[self._at]
                if character in "$`" or (not is_quoted and self._is_at_process_substitution()):
                    self._expansion(place, is_quoted=is_quoted)
                elif self._take_text('"'):
                    self._quoted(place, '"')
                elif quoted := self._take(re.compile(r"'([^']*)'")):
                    # Where the whole is quoted, these hide a closer, but stop no expansion.
                    if is_quoted:
                        self._inner(quoted[1])._quoted(place, "")
                else:
                    self._at += 2 if character == "\\" else 1
                    unclosed += (character == pair[0]) - (character == pair[1])
        source = self._text[start : self._at]
        return Expansion(source, commands=tuple(self.commands[first:]), is_quoted=is_quoted)

    def _is_at_process_substitution(self) -> bool:
        return self._text.startswith(("<(", ">("), self._at)

    def _is_at_arithmetic(self, opener: str) -> bool:
        """`((a + b))` is, but `((a); (b))` is two subshells in a third."""
        if not self._text.startswith(opener, self._at):
            return False
        unclosed = 1
        tokens = re.compile(r"""[()]|\\.|'[^']*'|"[^"]*\"""", re.DOTALL)
        for token in tokens.finditer(self._text, self._at + len(opener)):
            unclosed += (token[0] == "(") - (token[0] == ")")
            if not unclosed:
                return self._text.startswith(")", token.end())
        return False

    def _closer(self, closers: tuple[str, ...]) -> str:
        for closer in closers:
            if self._take_keyword(closer) if closer in ("}", "esac") else self._take_text(closer):
                return closer
        return ""

    def _subshell(self, place: Place) -> Place:
        return replace(place, subshells=(*place.subshells, next(self._ids)))

    def _inner(self, text: str) -> "_Parser":
        return _Parser(text, self.commands, self._ids, self._depth + 1)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST:
            raise ToolError("the command is nested too deeply to be checked; make it simpler")
        yield
        self._depth -= 1

    def _skip_blanks(self) -> bool:
        """Whether any text is left."""
        self._take(_BLANKS)
        return self._mend_token()

    def _mend_token(self) -> bool:
        """A line may be continued even inside `$(` or `<<`. Returns whether any text is left."""
        if broken := _BROKEN_TOKEN.match(self._text, self._at):
            mended = broken[0].replace("\\\n", "")
            self._text = self._text[: self._at] + mended + self._text[broken.end() :]
        return self._at < len(self._text)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _take_text(self, text: str) -> bool:
        if is_there := self._text.startswith(text, self._at):
            self._at += len(text)
        return is_there

    def _take_keyword(self, *keywords: str) -> bool:
        word = _BARE_WORD.match(self._text, self._at)
        return word is not None and word[0] in keywords and self._take_text(word[0])

    def _take_character(self) -> str:
        character = self._text[self._at : self._at + 1]
        self._at += len(character)
        return character


def _unescape(escape: re.Match[str]) -> str:
    octal, byte, unicode, letter = escape.groups()
    if letter:
        return _C_LETTERS.get(letter, escape[0])
    character = chr(int(octal, 8) if octal else int(byte or unicode, 16))
    return character.encode(errors="replace").decode()
