import json
from dataclasses import replace
from importlib import import_module
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from hi.config.model import Model, Wire
from hi.llm.connect import ADAPTERS
from hi.llm.history import prepare
from hi.llm.messages import Message, Reasoning, Request, Role, Text, ToolCall, ToolResult
from hi.llm.settled import to_json

ids = st.sampled_from(["a", "call|with:odd.marks", ""])
texts = st.builds(Text, st.sampled_from(["", " ", "words"]))
thoughts = st.builds(Reasoning, st.just("private"), st.just({"signature": "private"}))
calls = st.builds(ToolCall, ids, st.just("read"), st.just({}), st.none(), st.just({"s": "private"}))
results = st.builds(ToolResult, ids, st.just("result"))


def messages(role, parts, origins):
    unique = st.lists(parts, max_size=4, unique_by=lambda part: getattr(part, "id", object()))
    return st.builds(Message, st.just(role), unique.map(tuple), st.sampled_from(origins))


conversations = st.lists(
    messages(Role.USER, texts | results, [""])
    | messages(Role.ASSISTANT, texts | thoughts | calls, ["me", "other"]),
    max_size=8,
).map(lambda rest: [Message.user("task"), *rest])


@given(conversations)
def test_any_conversation_comes_out_alternating_and_paired(conversation):
    prepared = prepare(conversation, "me")
    assert all(message.text.strip() or message.calls or message.results for message in prepared)
    assert not prepared[-1].calls
    for first, second in pairwise(prepared):
        assert first.role is not second.role
        answers = second.parts[: len(second.results)]
        assert [call.id for call in first.calls] == [result.call_id for result in answers]


@given(conversations)
def test_a_third_model_sees_nothing_private_and_only_plain_ids(conversation):
    prepared = prepare(conversation, "third")
    assert "private" not in repr(prepared)
    call_ids = [call.id for message in prepared for call in message.calls]
    assert all(len(each) == 9 and each.isalnum() for each in call_ids)
    assert len(set(call_ids)) == len(call_ids)


@given(conversations, st.sampled_from(Wire))
def test_a_request_is_the_same_whatever_was_sent_before_it(conversation, wire):
    def adapter():
        module, name = ADAPTERS[wire]
        kind = getattr(import_module(f"hi.llm.adapters.{module}"), name)
        return kind(None, Model("m", "http://a.test", wire))

    used = adapter()
    for end in [*range(1, len(conversation) + 1), 1]:
        request = Request("system", (*conversation[:end], Message.user("next")))
        whole = adapter().encode(replace(request, messages=prepare(request.messages, used.origin)))
        sent = json.loads(to_json(used.wire_form(request)[1]))
        assert sent[used.history_field] == whole[1][used.history_field]


@given(conversations)
def test_a_longer_conversation_extends_the_shorter_so_that_caches_hold(conversation):
    before = prepare(conversation, "me")
    step = [Message(Role.ASSISTANT, (Text("more"),), "me"), Message.user("next")]
    assert prepare([*conversation, *step], "me")[: len(before)] == before
