"""The plain chat's line editor. It draws only the line being typed, and runs only between turns."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

import trio
from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session, run_in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.shortcuts import CompleteStyle

from hi.commands.chat import Chat
from hi.ui.history import History
from hi.ui.keyboard import Keyboard
from hi.ui.lines import Lines
from hi.ui.writing import writing_keys


class Prompt(Lines):
    keys = (
        ("Alt-Enter, \\ Enter", "New line"),
        ("Tab", "Complete"),
        ("Up, Down, Ctrl-R", "Recall or search what you sent"),
        ("Ctrl-G", "Write in $EDITOR"),
        ("Ctrl-C", "Stop the turn; when idle, twice leaves"),
    )

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history
        self._input = Keyboard()
        self._output = Vt100_Output.from_pty(sys.stderr, default_color_depth=ColorDepth.MONOCHROME)
        self._output.enable_cpr = False  # a terminal that does not answer would earn a warning
        self._session: PromptSession[str | None] | None = None

    async def read(self, chat: Chat) -> str | None:
        done = trio.Event()
        text: str | EOFError | None = None

        async def edit() -> None:
            """prompt-toolkit needs a loop of its own, and must end it to restore the terminal."""
            nonlocal text
            with trio.CancelScope(shield=True):
                text = await trio.to_thread.run_sync(self._edit, chat)
                done.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(edit)
            try:
                await done.wait()
            finally:
                with trio.CancelScope(shield=True):
                    while not done.is_set():
                        self._in_editor(self._give_up)
                        await trio.sleep(0.02)
        if isinstance(text, EOFError):
            raise text
        self._history.add(text or "")
        return text

    def make_room(self, show: Callable[[], None]) -> None:
        if not self._in_editor(lambda: run_in_terminal(show)):
            show()

    def _edit(self, chat: Chat) -> str | EOFError | None:
        with create_app_session(self._input, self._output):
            self._session = PromptSession(
                "> ",
                history=InMemoryHistory(self._history.texts),
                completer=_Completer(chat),
                complete_style=CompleteStyle.READLINE_LIKE,
                complete_while_typing=False,
                key_bindings=writing_keys(chat.complain),
                enable_suspend=True,
                tempfile_suffix=".md",
            )
            try:
                return self._session.prompt(handle_sigint=False)
            except KeyboardInterrupt:
                return None
            except (EOFError, OSError):
                return EOFError()

    def _give_up(self) -> None:
        if self._session and self._session.app.is_running and not self._session.app.is_done:
            self._session.app.exit(result=None)

    def _in_editor(self, call: Callable[[], object]) -> bool:
        """False if it is not running."""
        app = self._session.app if self._session else None
        if app and app.is_running and (loop := app.loop) and app.context:
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(call, context=app.context.copy())
                return True
        return False


class _Completer(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        for each in self._chat.complete(document.text_before_cursor):
            yield Completion(each.text, -each.replaced)
