"""The ordinary style: one growing conversation, in which the model calls tools as it sees fit."""

from collections.abc import Sequence
from pathlib import Path

from hi.agent import context
from hi.agent.loop import Stop
from hi.agent.style import StyleName
from hi.agent.task import Task
from hi.config.schema import ToolMode
from hi.llm.messages import Message, Reply, Request, Role, ToolCall, ToolResult, ToolSpec
from hi.llm.text_calls import ends_with_call
from hi.workspace.checks import CheckResult
from hi.workspace.runners import digest

_FAILURE_BYTES = 12_000

_SYSTEM = """\
You are hi, a coding agent. You work through tools in the project at {root}.
Read code before you change it. Make the smallest change that does the whole task, in the \
project's own manner. Never weaken, skip or delete a test to make it pass.
Nobody can answer questions, so decide for yourself. When you are done, say in a few lines what \
you did; if you were asked a question, give just the answer."""

_CHAT_SYSTEM = """\
You are hi, a coding assistant. You have no tools, and see only what you are sent. \
Nobody can answer questions. Give just the answer."""

_READ_ONLY = "\nYou can only read. If the task needs a change, describe it."
_CHECK = "\nWhen you stop, this check runs, and it must pass: {command}"

_FAILURE = """\
The check `{command}` did not pass{note}:

{output}

Compare what was expected with what happened, and fix the code."""

_MOST_NUDGES = 2
_EMPTY = "Your reply was empty. Go on with the task, or say that it is done."
_CALL_AS_TEXT = "A call written as text does not run. Make it as a real tool call."
_MUST_CALL = "Use a tool before you answer."


class ToolsStyle:
    name = StyleName.TOOLS
    checks_first = False
    default_max_verify = 2
    default_verify_timeout = 1800.0

    def __init__(
        self, root: Path, tools: tuple[ToolSpec, ...], mode: ToolMode, check_command: str
    ) -> None:
        self._system = _SYSTEM.format(root=root) if tools else _CHAT_SYSTEM
        if mode is ToolMode.READ_ONLY:
            self._system += _READ_ONLY
        if check_command and mode.may_write:
            self._system += _CHECK.format(command=check_command)
        self._tools = tools
        # Only until the first call. A model that must always call a tool can never finish.
        self._must_call = mode is ToolMode.REQUIRED
        self._messages: list[Message] = []
        self._nudges = 0
        self._answer = ""

    async def begin(self, task: Task, check: CheckResult | None) -> bool:
        self._messages.append(task.as_message())
        return True

    def request(self) -> Request:
        return Request(self._system, tuple(self._messages), self._tools, must_call=self._must_call)

    def calls(self, reply: Reply) -> Sequence[ToolCall]:
        return reply.message.calls

    def record(self, reply: Reply, results: Sequence[ToolResult]) -> Stop | None:
        self._messages.append(reply.message)
        self._answer = "" if results else reply.message.text
        if results:
            self._messages.append(Message(Role.USER, tuple(results)))
            self._must_call, self._nudges = False, 0
            return None
        if reply.is_cut:
            return Stop.CUT
        if not (nudge := self._nudge_for(self._answer)):
            return Stop.DONE
        if self._nudges == _MOST_NUDGES:
            return Stop.STALLED
        self._nudges += 1
        self._messages.append(Message.user(nudge))
        return None

    def make_room(self, window: int | None) -> bool:
        shorter = context.elide(self._messages, window)
        is_shorter, self._messages = shorter != self._messages, shorter
        return is_shorter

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

    def _nudge_for(self, answer: str) -> str | None:
        if not answer.strip():
            return _EMPTY
        if self._tools and ends_with_call(answer):
            return _CALL_AS_TEXT
        return _MUST_CALL if self._must_call else None
