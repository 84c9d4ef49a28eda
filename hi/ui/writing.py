"""The keys for writing a message of several lines, which both chats share."""

import os
import shlex
from collections.abc import Callable

from prompt_toolkit.application import get_app
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent


def writing_keys(complain: Callable[[str], None]) -> KeyBindings:
    keys = KeyBindings()
    is_escaped = Condition(lambda: get_app().current_buffer.document.char_before_cursor == "\\")

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter", filter=is_escaped & ~is_searching)
    def go_on(event: KeyPressEvent) -> None:
        event.current_buffer.delete_before_cursor()
        event.current_buffer.insert_text("\n")

    @keys.add("c-g", filter=~is_searching)
    @keys.add("c-x", "c-e")
    def edit(event: KeyPressEvent) -> None:
        try:
            for name in ("VISUAL", "EDITOR"):
                shlex.split(os.environ.get(name, ""))
        except ValueError as error:
            complain(f"${name} cannot be read as a command: {error}")
        else:
            event.current_buffer.open_in_editor()

    return keys
