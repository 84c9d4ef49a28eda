"""What the model is told after a check that is not green.

Short and direct: asking a weak model to reflect first was measured to make it worse.
"""

from hi.wording import some_of
from hi.workspace.checks import CheckResult, Outcome
from hi.workspace.runners import digest

_OUTPUT_BYTES = 12_000

_FAILED = """\
The check `{command}` did not pass{note}:

{output}
{old}
Compare what was expected with what happened, and fix the code."""

_TESTS_CHANGED = """\
The check passes only with your changes to {files}. With those put back, `{command}` fails:

{output}

Put them back and fix the code instead. If the task itself calls for these changes, keep them and \
say why."""

_NOT_COMPARED = """\
The check passes, but you changed {files}, and {note}.
If that weakens a test, put it back and fix the code instead. Otherwise keep it and say why."""


def feedback(result: CheckResult) -> str:
    """For a result that is `failed` or `tests_changed`."""
    output = digest(result.output, _OUTPUT_BYTES) or "[no output]"
    if result.outcome is Outcome.TESTS_CHANGED:
        files = some_of(result.changed_tests)
        template = _TESTS_CHANGED if result.output else _NOT_COMPARED
        return template.format(files=files, command=result.command, output=output, note=result.note)
    old = f"\nFailing before you began: {some_of(result.old_failures, 10)}\n"
    return _FAILED.format(
        command=result.command,
        note=f" ({result.note})" if result.note else "",
        output=output,
        old=old if result.old_failures else "",
    )
