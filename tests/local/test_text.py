from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from hi.local.form import Form
from hi.local.reader import Reader
from hi.local.text import ReplyText

texts = st.text("ab🙂雪", max_size=12)


def expected_text(text, stops):
    for end in range(len(text) + 1):
        if ending := [stop for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(map(len, ending))]
    return text


@given(texts, st.lists(st.text("ab🙂雪", min_size=1, max_size=3), max_size=3), st.data())
def test_the_text_does_not_depend_on_where_tokens_end(text, stops, data):
    raw = text.encode() + data.draw(st.sampled_from([b"", "🙂".encode()[:3]]))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)))))
    reader = Reader(Form(), ReplyText(stops))
    pieces = [p for a, b in pairwise([0, *cuts, len(raw)]) for p in reader.add(0, raw[a:b])]
    assert "".join(piece.text for piece in pieces + reader.finish()) == expected_text(text, stops)


def test_a_false_start_is_released_as_soon_as_it_fails():
    reply = ReplyText(["END"])
    assert [reply.add(piece) for piece in ("xE", "N", "E", "y")] == ["x", "", "EN", "Ey"]
