"""Every word that the lean style says to a model, and how it samples.

What stays the same from try to try comes first, so that an engine's prefix cache holds it.
"""

from collections.abc import Sequence

from hi.agent.lean.attachments import Attachment
from hi.agent.lean.drafts import Draft
from hi.agent.lean.failure import failing_test
from hi.agent.task import Task
from hi.llm.messages import Message, Role, Text
from hi.wording import fenced
from hi.workspace import roles

# Room for the longer example, and for one failure with its test.
OVERHEAD_BYTES = 1600

CHANGE_SYSTEM = "You are an expert programmer. You reply with code only."
ANSWER_SYSTEM = "You are a helpful assistant. Give just the answer."

_FILE = "{name}:\n{fenced}"
_PIPED = "Input:\n{fenced}"
_TESTS = "It must pass these tests:\n{fenced}"
_ASK_FOR_ONE = "Write the complete new {names} in one code block."
_ASK_FOR_SOME = (
    "Change {names}. For each file that you change, reply with its name, "
    "then the complete new file in one code block."
)

# Unless it is told outright that the file is wrong, a small model sends it back as it is, or
# rewrites the test. It mends more if it first puts the failure in its own words.
_FAULTY_FILE = "{name} has a bug:\n{fenced}"
_FAILING_TEST = "This test fails:\n{fenced}"
_FAILURE = "The error is:\n{fenced}"
_ASK_FOR_FIX = (
    "The code in {names} is wrong. Say in one sentence what the bug is, "
    "then write the corrected {names} in one code block."
)
# A try of its own seldom has a slip in it. It lacks a case.
_ASK_FOR_CASE = (
    "Say in one sentence what the test needs, then write the corrected {names} in one code block."
)

# One exchange is shown before the real one. Without it, a small model spends half of its reply on
# docstrings and copies of the tests, and words that forbid them would only remind it of them.
_EXAMPLE_TASK = Task("Write average(numbers) in stats.py.")
_EXAMPLE_STUB = Attachment("stats.py", b"def average(numbers):\n    pass\n", is_editable=True)
_EXAMPLE_DRAFT = Attachment(
    "stats.py",
    b"""\
def average(numbers):
    if len(numbers) == 0:
        return 0
    return sum(numbers) / len(numbers)
""",
    is_editable=True,
)
_EXAMPLE_TESTS = Attachment(
    "test_stats.py",
    b"""\
from stats import average


def test_mean():
    assert average([2, 4]) == 3


def test_missing_values():
    assert average([5, None]) == 5


def test_empty():
    assert average([]) == 0
""",
)
_EXAMPLE_FAILURE = "test_stats.py:9: TypeError: unsupported operand type(s) for +"
_EXAMPLE_REASONS = {
    _ASK_FOR_ONE: "",
    _ASK_FOR_FIX: "The bug is that `sum(numbers)` adds None, which must be left out first.",
    _ASK_FOR_CASE: "The test needs average([5, None]) to return 5, so None must be left out first.",
}
_EXAMPLE_CODE = """\
```python
def average(numbers):
    numbers = [n for n in numbers if n is not None]
    if len(numbers) == 0:
        return 0
    return sum(numbers) / len(numbers)
```"""

_LANGUAGES = {".py": "python", ".js": "javascript", ".ts": "typescript", ".rs": "rust"}


def temperature(tries: int) -> float:
    """At 1.0 a small model is right a quarter as often, and at 0.45 it copies more."""
    return 0.7 if tries else 0.0


def change_messages(
    task: Task, files: Sequence[Attachment], draft: Draft | None
) -> tuple[Message, ...]:
    """A request to repair `draft`, or without one to write `files` afresh."""
    ask, failure = _ASK_FOR_ONE, ""
    if draft:
        ask = _ASK_FOR_CASE if draft.versions else _ASK_FOR_FIX
        files, failure = draft.applied_to(files), draft.failure
    first, *others = (file for file in files if file.is_editable)
    text = _change_prompt(task, files, failure, _ASK_FOR_SOME if others else ask)
    question = Message.user(text, *task.images)
    if others or not first.is_code:
        return (question,)
    shown = [_EXAMPLE_DRAFT if draft else _EXAMPLE_STUB, _EXAMPLE_TESTS]
    example = _change_prompt(_EXAMPLE_TASK, shown, failure and _EXAMPLE_FAILURE, ask)
    reply = _paragraphs(_EXAMPLE_REASONS[ask], _EXAMPLE_CODE)
    return Message.user(example), Message(Role.ASSISTANT, (Text(reply),)), question


def answer_prompt(task: Task, files: Sequence[Attachment]) -> str:
    return _paragraphs(*_material(task, files), task.text)


def _change_prompt(task: Task, files: Sequence[Attachment], failure: str, ask: str) -> str:
    editable = [file for file in files if file.is_editable]
    tests = [file for file in files if roles.is_test_code(file.name) and not file.is_editable]
    others = [file for file in files if file not in tests]
    all_tests = [_shown(file, _TESTS) for file in tests]
    if not failure:
        parts = [*_material(task, others), task.text, *all_tests]
    else:
        form = _FAULTY_FILE if len(editable) == 1 else _FILE
        test = failing_test(failure, tests)
        parts = [
            *_material(task, [file for file in others if not file.is_editable]),
            task.text,
            *(_shown(file, form) for file in editable),
            *([_FAILING_TEST.format(fenced=_block(test))] if test else all_tests),
            _FAILURE.format(fenced=_block(failure)),
        ]
    return _paragraphs(*parts, ask.format(names=" or ".join(file.name for file in editable)))


def _material(task: Task, files: Sequence[Attachment]) -> list[str]:
    shown = [_shown(file, _FILE) for file in sorted(files, key=lambda file: not file.is_editable)]
    shown += [_FILE.format(name=file.name, fenced=_block(file.text)) for file in task.files]
    return [*shown, task.piped and _PIPED.format(fenced=_block(task.piped))]


def _shown(file: Attachment, form: str) -> str:
    block = _block(file.text, _LANGUAGES.get(file.suffix, file.suffix[1:]))
    return "" if file.data is None else form.format(name=file.name, fenced=block)


def _block(text: str, language: str = "") -> str:
    return fenced(text.rstrip(), language)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
