"""Every word that the lean style says to a model, and how it samples.

What stays the same from try to try comes first, so that an engine's prefix cache holds it.
"""

import re
from collections.abc import Sequence

from hi.agent.lean.attachments import Attachment
from hi.agent.style import Task

FIRST_TEMPERATURE = 0.0
RETRY_TEMPERATURE = 0.8
FAILURE_BYTES = 1200

CHANGE_SYSTEM = "You are an expert programmer. You reply with code only."
ANSWER_SYSTEM = "You are a helpful assistant. Give just the answer."

_FILE = "{name}:\n{fenced}"
_FIXED_FILE = "{name} (do not change it):\n{fenced}"
_PIPED = "Input:\n{fenced}"
_TASK = "Task: {text}"
_FAILURE = "The check fails:\n{fenced}"
_ASK_FOR_ONE = "Reply with the complete new {names} in one code block."
_ASK_FOR_SOME = (
    "Change {names}. For each file that you change, reply with its name, "
    "then the complete new file in one code block."
)

_LANGUAGES = {".py": "python", ".js": "javascript", ".ts": "typescript", ".rs": "rust"}


def change_prompt(task: Task, files: Sequence[Attachment], failure: str) -> str:
    names = [file.name for file in files if file.is_editable]
    ask = _ASK_FOR_ONE if len(names) == 1 else _ASK_FOR_SOME
    return _paragraphs(
        *_material(task, files, _FIXED_FILE),
        _TASK.format(text=task.text),
        failure and _FAILURE.format(fenced=_fenced(failure)),
        ask.format(names=" or ".join(names)),
    )


def answer_prompt(task: Task, files: Sequence[Attachment]) -> str:
    return _paragraphs(*_material(task, files, _FILE), task.text)


def _material(task: Task, files: Sequence[Attachment], fixed_form: str) -> list[str]:
    # The file to change goes last, nearest to the reply that must copy most of it.
    by_importance = sorted(files, key=lambda file: not file.is_editable)
    shown = [
        (_FILE if file.is_editable else fixed_form).format(
            name=file.name, fenced=_fenced(file.text, _LANGUAGES.get(file.suffix, file.suffix[1:]))
        )
        for file in reversed(by_importance)
        if file.data is not None
    ]
    return [*shown, task.piped and _PIPED.format(fenced=_fenced(task.piped))]


def _fenced(text: str, language: str = "") -> str:
    fence = "`" + max(re.findall("```+", text), key=len, default="``")
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
