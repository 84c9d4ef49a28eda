import pytest
import wcwidth
from hypothesis import given
from hypothesis import strategies as st

from hi.ui.rows import CURSOR, cells, fit, spread, width_of, wrap

CLUSTERS = ["a", "word", " ", "  ", "界", "面", "👩‍🔧", "é", "e\u0301", "🇯🇵", "❤️", "—", "\n"]
texts = st.lists(st.sampled_from([*CLUSTERS, "\u0301", "\u200b", "\t"]), max_size=20).map("".join)
spans = st.lists(st.tuples(st.sampled_from(["", "bold"]), texts), max_size=4)
widths = st.integers(2, 20)


def text_of(row):
    return "".join(text for _, text in row)


def wrapped(text, width, *margins):
    return [text_of(row) for row in wrap([("", text)], width, *margins)]


def inked(row):
    return [(style, mark) for style, text in row for mark in text if mark not in " \t\n"]


def cursors(rows):
    return [
        (number, width_of(row[:at]))
        for number, row in enumerate(rows)
        for at, span in enumerate(row)
        if span == CURSOR
    ]


@given(spans, widths, st.sampled_from(["", "> ", "界界 "]), st.sampled_from([None, "", "....."]))
def test_no_row_is_too_wide(row, width, first, rest):
    rows = wrap(row, width, [("", first)], None if rest is None else [("", rest)])
    assert max(map(width_of, rows)) <= width


@given(spans, st.integers(0, 20))
def test_only_blanks_are_lost_and_styles_stay(row, width):
    assert inked(span for part in wrap(row, width) for span in part) == inked(row)


@given(st.text("ab ", max_size=60), widths)
def test_a_blank_is_lost_only_to_a_break_at_the_edge(text, width):
    *rows, last = wrapped(text, width)
    for row in rows:
        assert text.startswith(row)
        text = text[len(row) :].removeprefix(" " * (len(row) == width))
    assert text == last


@given(st.lists(st.sampled_from(CLUSTERS), max_size=25), st.data(), widths)
def test_the_cursor_stands_before_the_next_character_and_moves_nothing(clusters, data, width):
    at = data.draw(st.integers(0, len(clusters)))
    before, after = "".join(clusters[:at]), "".join(clusters[at:])
    rows = wrap([("before", before), CURSOR, ("after", after)], width)
    assert [text_of(row) for row in rows] == wrapped(before + after, width)
    [(number, column)] = cursors(rows)
    styles = [style for row in rows for style, text in row if text or style == "cursor"]
    assert styles == sorted(styles, key=["before", "cursor", "after"].index)
    following = text_of(rows[number][rows[number].index(CURSOR) :])
    if after[:1] not in ("", "\n") and not (after[0] == " " and column == width):
        assert following[0] == after[0]


@pytest.mark.parametrize(
    ("before", "after", "place"),
    [
        ("", "", (0, 0)),
        ("abcd", "", (0, 4)),
        ("abcd", "e", (1, 0)),
        ("abcd", " e", (0, 4)),
        ("abcd ", "", (1, 0)),
        ("abcd  ", "", (1, 1)),
        ("a b", "cd", (1, 1)),
        ("abc", "界", (1, 0)),
        ("ab", "\n", (0, 2)),
        ("ab\n", "", (1, 0)),
    ],
)
def test_cursor_places(before, after, place):
    assert cursors(wrap([("", before), CURSOR, ("", after)], 4)) == [place]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("one two three", ["one two", "three"]),
        ("a abcdefghij", ["a ", "abcdefg", "hij"]),
        ("  abcdefg", ["  abcde", "fg"]),
        ("a 界面界面", ["a 界面", "界面"]),
        ("界面 word", ["界面 ", "word"]),
        ("a\n\nb\r\n", ["a", "", "b", ""]),
    ],
)
def test_breaks(text, rows):
    assert wrapped(text, 7) == rows


def test_a_word_in_two_styles_stays_whole():
    assert wrap([("", "a bc"), ("bold", "de")], 5) == [[("", "a ")], [("", "bc"), ("bold", "de")]]


def test_margins_hang_and_give_way_when_there_is_no_room():
    assert wrapped("one two", 5, [("", "> ")]) == ["> one", "  two"]
    assert wrapped("one two", 5, [("", "> ")], [("", "| ")]) == ["> one", "| two"]
    assert wrapped("one two", 3, [("", "> ")]) == ["one", "two"]


def test_escapes_come_out_inert():
    assert wrapped("\x1b[2J\ta", 40, [("", "\x07")]) == ["\\x07\\x1b[2J    a"]
    assert text_of(fit([("", "\x1b[2J\na")], 40)) == "\\x1b[2J a"


def test_the_quick_measure_agrees_with_wcwidth():
    for character in map(chr, range(0xA0, 0x2800)):
        assert list(cells(character)) == [(character, min(max(wcwidth.wcswidth(character), 0), 2))]


@given(spans, spans, st.integers(0, 20))
def test_fit_and_spread_keep_to_the_width(left, right, width):
    assert width_of(fit(left, width)) <= width
    assert width_of(spread(left, right, width)) == width


def test_fit_cuts_between_characters_and_says_so():
    assert text_of(fit([("", "a👩‍🔧界面")], 5)) == "a👩‍🔧…"
    assert text_of(fit([("", "abcde")], 5)) == "abcde"
