"""A run as JSON objects, for `--output json` and the Python API. Their shapes are a promise."""

import json
from collections.abc import Callable
from typing import Any

from hi.agent import events
from hi.agent.endings import TurnResult
from hi.agent.events import Event
from hi.config.keys import Keys
from hi.llm.fallback import HandedOver
from hi.llm.provider import Notice, ReasoningDelta, RetryScheduled, TextDelta
from hi.workspace.checks import StageEnded

JsonEvent = dict[str, Any]


class JsonView:
    def __init__(self, send: Callable[[JsonEvent], None], keys: Keys) -> None:
        self._send = send
        self._keys = keys
        self._steps = 0

    def show(self, event: Event) -> None:
        match event:
            case events.TurnStarted(model, style, _, _):
                self._put("started", provider=model.provider, model=model.name, style=style)
            case TextDelta(text):
                self._put("text_delta", delta=text)
            case ReasoningDelta(text):
                self._put("thinking_delta", delta=text)
            case events.ToolStarted(call):
                self._put("tool_call", id=call.id, name=call.name, args=json.dumps(call.arguments))
            case events.ToolEnded(call, result):
                ok = not result.is_error
                self._put("tool_result", id=call.id, name=call.name, ok=ok, output=result.text)
            case events.ReplyEnded(reply):
                self._steps += 1
                used = reply.usage
                self._put(
                    "usage",
                    input=used.input,
                    output=used.output,
                    cached=used.cached,
                    cost=used.cost,
                )
            case StageEnded(check):
                self._put("check", command=check.command, outcome=check.outcome)
            case RetryScheduled(reason, delay):
                self._put("retry", message=reason, delay=round(delay, 3))
            case HandedOver(reason, model):
                self._put("fallback", message=reason, provider=model.provider, model=model.name)
            case _ if warning := events.warning_in(event):
                self._put("warning", message=warning)
            case Notice(text):
                self._put("notice", message=text)

    def show_result(self, result: TurnResult) -> None:
        self._put("finished", reason=result.ending, turns=self._steps, answer=result.answer)

    def show_usage(self) -> None:
        """Each step has given its own."""

    def show_error(self, message: str) -> None:
        self._put("error", message=message)

    def _put(self, kind: str, **fields: object) -> None:
        self._send(plain({"type": kind, **fields}, self._keys))


def plain(fields: JsonEvent, keys: Keys) -> JsonEvent:
    """With no key, and no half of a surrogate pair, which strict readers of JSON refuse."""
    return {
        name: keys.hide(value).encode(errors="replace").decode()
        if isinstance(value, str)
        else value
        for name, value in fields.items()
    }
