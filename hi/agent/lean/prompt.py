"""Every word that the lean style says to a model, and how it samples.

What stays the same from try to try comes first, so that an engine's prefix cache holds it.
"""

import re
from collections.abc import Sequence

from hi.agent.lean.attachments import Attachment
from hi.agent.task import Task

FAILURE_BYTES = 1200

CHANGE_SYSTEM = "You are an expert programmer. You reply with code only."
ANSWER_SYSTEM = "You are a helpful assistant. Give just the answer."

_FILE = "{name}:\n{fenced}"
_PIPED = "Input:\n{fenced}"
_ASK_FOR_ONE = "Write the complete new {names} in one code block."
_ASK_FOR_SOME = (
    "Change {names}. For each file that you change, reply with its name, "
    "then the complete new file in one code block."
)

# Unless it is told outright that the file is wrong, a small model sends it back as it is, or
# rewrites the test. Tries take turns with the two requests, which solve different tasks.
_FAULTY_FILE = "{name} has a bug:\n{fenced}"
_FAILURE = "The error is:\n{fenced}"
_ASKS_FOR_FIX = (
    "Fix the bug. Write the corrected {names} in one code block.",
    "The code in {names} is wrong. Say in one sentence what the bug is, "
    "then write the corrected {names} in one code block.",
)

_LANGUAGES = {".py": "python", ".js": "javascript", ".ts": "typescript", ".rs": "rust"}


def temperature(tries: int) -> float:
    return 0.8 if tries else 0.0


def change_prompt(task: Task, files: Sequence[Attachment], failure: str, tries: int) -> str:
    """`tries` is how many came before this one."""
    names = [file.name for file in files if file.is_editable]
    form, ask = _FILE, _ASK_FOR_ONE if len(names) == 1 else _ASK_FOR_SOME
    if failure and len(names) == 1:
        form, ask = _FAULTY_FILE, _ASKS_FOR_FIX[tries % len(_ASKS_FOR_FIX)]
    return _paragraphs(
        *_material(task, files, form),
        task.text,
        failure and _FAILURE.format(fenced=_fenced(failure)),
        ask.format(names=" or ".join(names)),
    )


def answer_prompt(task: Task, files: Sequence[Attachment]) -> str:
    return _paragraphs(*_material(task, files, _FILE), task.text)


def _material(task: Task, files: Sequence[Attachment], editable_form: str) -> list[str]:
    shown = [
        (editable_form if file.is_editable else _FILE).format(
            name=file.name, fenced=_fenced(file.text, _LANGUAGES.get(file.suffix, file.suffix[1:]))
        )
        for file in sorted(files, key=lambda file: not file.is_editable)
        if file.data is not None
    ]
    shown += [_FILE.format(name=file.name, fenced=_fenced(file.text)) for file in task.files]
    return [*shown, task.piped and _PIPED.format(fenced=_fenced(task.piped))]


def _fenced(text: str, language: str = "") -> str:
    fence = "`" + max(re.findall("```+", text), key=len, default="``")
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
