import pytest

from hi.llm.messages import ToolSpec
from hi.llm.text_calls import calls_in, ends_with_call

SCHEMA = {"properties": {"path": {"type": "string"}, "limit": {"type": "integer"}}}
TOOLS = [ToolSpec("read", "", SCHEMA)]
CALL = '{"name": "read", "arguments": {"path": "007", "limit": 7}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
XML = """<function=read>
<parameter=path>\n007\n</parameter>
<parameter=limit>7</parameter>
</function>"""


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *((text, 1) for text in (CALL, TAGGED, XML, f"```json\n{CALL}\n```", f"<tool_call>{CALL}")),
        (f"<tool_call>\n{XML}\n</tool_call>", 1),
        ("<|python_tag|>" + CALL.replace("arguments", "parameters"), 1),
        (f'{{"type": "function", "function": {CALL}}}', 1),
        *((text, 2) for text in (f"{TAGGED}\n{TAGGED}", f"{CALL}\n{CALL}", f"{XML}\n{XML}")),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", 2),
    ],
)
def test_a_reply_that_is_only_calls_is_read(text, count):
    calls = calls_in(f" {text}\n", TOOLS)
    expected = ("read", {"path": "007", "limit": 7})
    assert [(call.name, call.arguments) for call in calls] == [expected] * count
    assert len({call.id for call in calls}) == count


@pytest.mark.parametrize(
    ("text", "is_asked_again"),
    [
        (f"You could write {TAGGED} to read it.", False),
        (f"Here is an example:\n```json\n{CALL}\n```", False),
        ('{"name": "Ada", "born": 1815}', False),
        ('{"name": "job", "parameters": {}, "steps": []}', False),
        *((text, False) for text in ("[]", "42", "", "[" * 100_000)),
        (f"Let me look.\n{TAGGED}", True),
        (f"Let me look.\n<tool_call>{CALL}", True),
        (f"{TAGGED} Done!", True),
        (TAGGED.replace("}}", "}"), True),
        (CALL[:-5], True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_anything_else_is_not_run(text, is_asked_again):
    assert calls_in(text, TOOLS) == []
    assert ends_with_call(text) == is_asked_again
