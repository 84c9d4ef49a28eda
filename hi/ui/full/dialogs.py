"""The three kinds of question, each in a panel at the foot of the screen."""

from collections.abc import Callable, Sequence

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.keys import Keys

from hi.commands.front import Field, Menu, Question
from hi.errors import UsageError
from hi.ui.diffs import coloured
from hi.ui.full.blocks import Words, diff_of
from hi.ui.full.field import editing
from hi.ui.full.peek import Peek, rule
from hi.ui.full.table import Table
from hi.ui.full.transcript import Transcript
from hi.ui.rows import ACCENT, BAD, BOLD, DIM, WARNING, Row, Span, fit, wrap

_LIST_ROWS = 10


class Decision:
    """It leaves the keys with the input box, but for those of its answers."""

    def __init__(self, question: Question, answer: Callable[[str], None]) -> None:
        self.question = question
        self.answer = answer
        lines = diff_of(coloured(question.detail.split("\n"))) if question.detail else []
        self.peek = Peek(Transcript([Words(lines)], from_top=True))

    def rows(self, width: int, height: int) -> list[Row]:
        prompt = [(f"bold {WARNING}", self.question.prompt)]
        for key, meaning in self.question.answers.items():
            prompt += (BOLD, f"   {key}"), ("", f" {meaning}")
        asked = wrap(prompt, width)
        return self.peek.rows(width, height - len(asked)) + asked


class Picker:
    def __init__(
        self,
        menu: Menu,
        answer: Callable[[str], None],
        preview: Callable[[str], Transcript] | None = None,
    ) -> None:
        self.buffer = Buffer(multiline=False, on_text_changed=lambda _: self._filter())
        self.keys = _one_line(self.buffer)
        self._menu = menu
        self._answer = answer
        self._preview = preview
        self._peek: tuple[str, Peek] | None = None
        names = [row[0] for row in menu.rows]
        self._table = Table(menu.rows, names.index(menu.current) if menu.current in names else 0)
        moves = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "c-r": 1, "tab": 1}
        for key, by in (moves | {"pageup": -_LIST_ROWS, "pagedown": _LIST_ROWS}).items():
            self.keys.add(key)(lambda _, by=by: self._table.move(by))
        self.keys.add("enter")(lambda _: self._choose())

    def rows(self, width: int, height: int) -> list[Row]:
        count = f"{len(self._table.cells):,} of {len(self._menu.rows):,}"
        hint = "type to filter" if self._menu.rows else "type its name"
        room = max(min(height - 3, _LIST_ROWS, len(self._menu.rows)), 1)
        found = self._table.rows(width, room) or [fit([(DIM, f"  {self._if_none()}")], width)]
        rows = [
            rule(width, [(BOLD, self._menu.label)], [(DIM, count)] if self._menu.rows else []),
            *editing(self.buffer, width, 1, [(f"bold {ACCENT}", "> ")], hint),
            *found,
            *[()] * (room - len(found)),
            fit([(DIM, "↑↓ move · Enter picks · Esc cancels")], width),
        ]
        return self._peeked(width, min(height - len(rows), _LIST_ROWS)) + rows

    def _if_none(self) -> str:
        is_usable = self._menu.takes_other and self.buffer.text.strip()
        return "Enter takes it as typed" if is_usable else "nothing matches" * bool(self._menu.rows)

    def _peeked(self, width: int, height: int) -> list[Row]:
        if not (self._preview and (row := self._table.current) and height > 2):
            return []
        if self._peek is None or self._peek[0] != row[0]:
            self._peek = row[0], Peek(self._preview(row[0]), [(DIM, row[0])])
        rows = self._peek[1].rows(width, height)
        return rows + [()] * (height - len(rows))

    def _filter(self) -> None:
        self._table = Table(self._menu.matching(self.buffer.text))

    def _choose(self) -> None:
        if row := self._table.current:
            self._answer(row[0])
        elif self._menu.takes_other and (typed := self.buffer.text.strip()):
            self._answer(typed)


class Form:
    def __init__(
        self, title: str, fields: Sequence[Field], answer: Callable[[list[str]], None]
    ) -> None:
        self._title = title
        self._fields = fields
        self._answer = answer
        self._buffers = [Buffer(document=Document(each.value), multiline=False) for each in fields]
        self._keys = [self._bindings(at) for at in range(len(fields))]
        self._at = 0
        self._problem = ""

    @property
    def buffer(self) -> Buffer:
        return self._buffers[self._at]

    @property
    def keys(self) -> KeyBindings:
        return self._keys[self._at]

    def rows(self, width: int, height: int) -> list[Row]:
        rows = [rule(width, [(BOLD, self._title)])]
        rows += (self._row(at, width) for at in range(len(self._fields)))
        rows += wrap([(BAD, self._problem)], width) if self._problem else []
        then = "saves" if self._at + 1 == len(self._fields) else "goes on"
        return [*rows, fit([(DIM, f"Tab, ↑↓ move · Enter {then} · Esc cancels")], width)]

    def _row(self, at: int, width: int) -> Row:
        field, buffer, has_focus = self._fields[at], self._buffers[at], at == self._at
        label = field.label.ljust(max(len(each.label) for each in self._fields) + 2)
        margin = [(f"bold {ACCENT}", f"▸ {label}") if has_focus else ("", f"  {label}")]
        if has_focus and field.choices:
            return fit([*margin, ("", f"◂ {buffer.text} ▸"), (DIM, "  ←→ choose")], width)
        if has_focus:
            return editing(buffer, width, 1, margin, field.hint, is_secret=field.is_secret)[0]
        shown: Span = ("", "•" * len(buffer.text) if field.is_secret else buffer.text)
        return fit([*margin, shown if buffer.text else (DIM, field.hint)], width)

    def _bindings(self, at: int) -> KeyBindings:
        buffer, choices = self._buffers[at], list(self._fields[at].choices)
        keys = _one_line(buffer)
        keys.add("enter")(lambda _: self._go_on())
        for key, by in {"up": -1, "s-tab": -1, "down": 1, "tab": 1}.items():
            keys.add(key)(lambda _, by=by: self._move(by))
        if not choices:
            return keys

        def turn(by: int, start: str = "") -> None:
            now = choices.index(buffer.text) if buffer.text in choices else 0
            ring = (choices[(now + by * n) % len(choices)] for n in range(1, len(choices) + 1))
            buffer.text = next((each for each in ring if each.startswith(start)), buffer.text)

        for name in (Keys.Any, Keys.BracketedPaste):
            keys.add(name)(lambda event: turn(1, event.data.strip().lower()))
        keys.add("left")(lambda _: turn(-1))
        keys.add("right")(lambda _: turn(1))
        return keys

    def _move(self, by: int) -> None:
        self._at = (self._at + by) % len(self._fields)

    def _go_on(self) -> None:
        values = [buffer.text.strip() for buffer in self._buffers]
        is_last = self._at + 1 == len(values)
        for at in range(len(values)) if is_last else [self._at]:
            field, value = self._fields[at], values[at]
            try:
                if field.choices and value not in field.choices:
                    raise UsageError("choose one with the arrow keys")
                field.check(value)
            except UsageError as error:
                self._at, self._problem = at, str(error)
                return
        self._problem = ""
        self._answer(values) if is_last else self._move(1)


def _one_line(buffer: Buffer) -> KeyBindings:
    keys = KeyBindings()
    keys.add(Keys.BracketedPaste)(
        lambda event: buffer.insert_text(" ".join(event.data.splitlines()))
    )
    return keys
