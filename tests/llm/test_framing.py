from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from hi.llm.framing import Lines, ServerSentEvents

characters = st.characters(codec="utf-8", exclude_characters="\r\n")
lines = st.text(characters | st.sampled_from("雪🙂\u2028\u2029\x85\x0b\x0c\x1c: "), max_size=12)


def parse(*chunks, framing=ServerSentEvents):
    parser = framing()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.close()


@settings(derandomize=True, database=None, deadline=None)
@given(
    events=st.lists(st.lists(lines, min_size=1, max_size=3), max_size=4),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    bom=st.sampled_from(["", "\ufeff"]),
    cuts=st.lists(st.integers(0, 300)),
)
def test_events_are_intact_however_the_bytes_are_cut(events, ending, bom, cuts):
    text = bom
    for event in events:
        fields = [*(f"data: {line}" for line in event), ": comment", "event: message", "id: 7"]
        text += ending.join([*fields, "", ": keep-alive", "", ""])
    data = text.encode()
    expected = ["\n".join(event) for event in events]

    assert parse(*(data[a:b] for a, b in pairwise([0, *sorted(cuts), 10**6]))) == expected
    assert parse(*(bytes([byte]) for byte in data)) == expected


def test_the_space_after_the_colon_is_optional():
    assert parse(b"data:a\n\ndata:  b\n\n") == ["a", " b"]


def test_the_last_event_needs_a_whole_line_but_no_blank_one():
    assert parse(b"data: whole\n") == ["whole"]
    assert parse(b"data: cut sho") == []


def test_lines_of_json_need_no_final_line_break():
    assert parse(b'{"a"', b':1}\r\n\n{"b":2}', framing=Lines) == ['{"a":1}', '{"b":2}']
