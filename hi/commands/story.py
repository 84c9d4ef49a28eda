"""A stored conversation told again: as events for a screen, or as Markdown for a file."""

import json
from collections.abc import Iterable, Iterator

from hi.agent import events
from hi.agent.session.conversation import Topic
from hi.agent.session.entries import Added, Asked, Entry, Noted, Said
from hi.agent.session.goal import Goal
from hi.agent.task import words_in
from hi.commands.events import ChatEvent, Sent, Settled
from hi.llm.messages import NO_USAGE, Reply, Role, ToolCall
from hi.llm.provider import TextDelta
from hi.wording import fenced

_SUBJECTS = ("command", "pattern", "path")


def retold(entries: Iterable[Entry]) -> Iterator[ChatEvent]:
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        match entry:
            case Asked(message):
                yield Sent(words_in(message.text))
            case Added(message):
                yield events.Steered(words_in(message.text))
            case Goal():
                yield events.GoalChanged(entry)
            case Noted(Topic.PLAN, plan):
                yield events.PlanChanged(plan)
            case Said(message) if message.role is Role.ASSISTANT:
                calls = {call.id: call for call in message.calls}
                yield TextDelta(message.text)
                yield events.ReplyEnded(Reply(message, NO_USAGE))
            case Said(message):
                for result in message.results:
                    if call := calls.get(result.call_id):
                        subject = next(
                            (call.arguments[k] for k in _SUBJECTS if k in call.arguments), ""
                        )
                        yield events.ToolStarted(call, str(subject))
                        yield events.ToolEnded(call, result)
    yield Settled(was_stopped=False)


def as_markdown(entries: Iterable[Entry]) -> str:
    blocks, speaker = [], ""

    def add(who: str, *texts: str) -> None:
        nonlocal speaker
        blocks.extend([f"## {who}"] * (who != speaker) + list(texts))
        speaker = who

    for event in retold(entries):
        match event:
            case Sent(text) | events.Steered(text):
                add("You", text)
            case TextDelta(text) if text.strip():
                add("hi", text.strip("\n"))
            case events.ToolEnded(call, result):
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                add("hi", fenced(f"{call.name} {arguments}\n\n{result.text}"))
    return "\n\n".join(blocks) + "\n" * bool(blocks)
