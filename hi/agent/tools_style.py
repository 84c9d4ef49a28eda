"""The ordinary style: one growing conversation, in which the model calls tools as it sees fit."""

from collections.abc import Sequence
from pathlib import Path

from hi.agent.loop import Stop
from hi.agent.style import StyleName, Task
from hi.llm.messages import Message, Reply, Request, Role, ToolCall, ToolResult, ToolSpec
from hi.workspace.checks import CheckResult
from hi.workspace.runners import digest

_FAILURE_BYTES = 12_000

_SYSTEM = """\
You are hi, a coding agent. You work through tools in the project at {root}.
Read code before you change it. Make the smallest change that does the whole task, in the \
project's own manner. Never weaken, skip or delete a test to make it pass.
Nobody can answer questions, so decide for yourself. When you are done, say in a few lines what \
you did; if you were asked a question, give just the answer."""

_CHECK = "\nWhen you stop, this check runs, and it must pass: {command}"

_FAILURE = """\
The check `{command}` did not pass{note}:

{output}

Compare what was expected with what happened, and fix the code."""


class ToolsStyle:
    name = StyleName.TOOLS
    checks_first = False
    default_max_verify = 2
    default_verify_timeout = 1800.0

    def __init__(self, root: Path, tools: tuple[ToolSpec, ...], check_command: str) -> None:
        self._system = _SYSTEM.format(root=root)
        if check_command:
            self._system += _CHECK.format(command=check_command)
        self._tools = tools
        self._messages: list[Message] = []
        self._answer = ""

    async def begin(self, task: Task, check: CheckResult | None) -> bool:
        piped = f"\n\n<stdin>\n{task.piped.rstrip()}\n</stdin>" if task.piped else ""
        self._messages.append(Message.user(task.text + piped))
        return True

    def request(self) -> Request:
        return Request(self._system, tuple(self._messages), self._tools)

    def calls(self, reply: Reply) -> Sequence[ToolCall]:
        return reply.message.calls

    def record(self, reply: Reply, results: Sequence[ToolResult]) -> Stop | None:
        self._messages.append(reply.message)
        self._answer = "" if results else reply.message.text
        if results:
            self._messages.append(Message(Role.USER, tuple(results)))
            return None
        return Stop.CUT if reply.is_cut else Stop.DONE

    def try_again(self, check: CheckResult | None) -> None:
        assert check is not None, "only a check sends this style back to work"
        text = _FAILURE.format(
            command=check.command,
            note=f" ({check.note})" if check.note else "",
            output=digest(check.output, _FAILURE_BYTES) or "[no output]",
        )
        self._messages.append(Message.user(text))

    def end(self, *, succeeded: bool) -> str:
        return self._answer
