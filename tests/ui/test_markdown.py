import re
from textwrap import dedent

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hi.ui import highlight
from hi.ui.markdown import Markdown, blocks, table
from hi.ui.rows import width_of

PIECES = [
    *["\n", "\n", "\n\n", "\r\n", " ", "  ", "\t", "word", "two words ", "界面", "👩‍🔧", "\x1b[2J"],
    *["*", "**", "_", "~~", "`", "[", "](", ")", "\\", "<b>", "|", "# ", "---", "- ", "> ", "1. "],
    *["\n- [x] ", "\n```\n", "\n~~~\n", "\n```\ncode\n", "\n| a | b |\n|--|-:|\n", "| c | d |\n"],
]
replies = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
widths = st.integers(2, 40)


def text_of(row):
    return "".join(text for _, text in row)


def lines(text, width=80):
    return [text_of(row).rstrip() for row in Markdown(text).rows(width)]


def styled(text):
    rows = Markdown(text).rows(200)
    return [(style, text) for row in rows for style, text in row if style]


def assert_shows(text, expected, width=80):
    assert lines(dedent(text), width) == dedent(expected).strip("\n").rstrip().split("\n")


@given(replies, st.lists(st.tuples(st.integers(0, 12), st.none() | widths)), widths)
@example("```py\n" + 'x = """\n\n"""\n' * 30, [(7, 20)] * 60, 20)
@example("a|b\n-|-\n" + "".join(f"{n**3}|x\n" for n in range(120)), [(9, 20)] * 120, 20)
@example("- " + "long **line** " * 700 + "\nend", [(333, 30)] * 30, 30)
def test_rows_do_not_depend_on_how_the_text_arrived(text, steps, width):
    reply, at = Markdown(), 0
    for length, seen_at in steps:
        reply.add(text[at : at + length])
        at += length
        if seen_at:
            reply.rows(seen_at)
    reply.add(text[at:])
    assert reply.rows(width) == Markdown(text).rows(width)


@given(replies, widths)
def test_rows_fit_are_inert_and_have_no_blank_ends(text, width):
    rows = Markdown(text).rows(width)
    assert all(width_of(row) <= width for row in rows)
    assert not re.search("[\x00-\x1f]", "".join(map(text_of, rows)))
    assert not rows or (text_of(rows[0]).strip() and text_of(rows[-1]).strip())


@given(replies, widths)
def test_no_letter_is_lost(text, width):
    text = re.sub(r"(```|~~~)(?!\n)", r"\1\n", text).replace("](", "] (")  # languages, same URLs
    shown = "".join(lines(text, width))
    assert all(shown.count(letter) >= text.count(letter) for letter in "word界abc1")


@given(replies)
def test_crlf_is_the_same_as_lf(text):
    assert Markdown(text.replace("\n", "\r\n")).rows(30) == Markdown(text).rows(30)


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("**a** *b* _c_", [("bold", "a"), ("italic", "b"), ("italic", "c")]),
        ("~~a~~ __b c__", [("strike", "a"), ("bold", "b c")]),
        ("***a***", [("italic bold", "a")]),
        ("**a *b***", [("bold", "a "), ("italic bold", "b")]),
        ("**_a_**", [("bold italic", "a")]),
        ("**`*a*`**", [("bold ansicyan", "*a*")]),
        ("`` `a` ``", [("ansicyan", "`a`")]),
        ("是**界面：**的", [("bold", "界面：")]),  # noqa: RUF001
        ("[a](b_(c))", [("underline", "a"), ("dim", " (b_(c))")]),
        ('![a](b "c")', [("underline", "a"), ("dim", ' (b "c")')]),
        ("[`a.py`](a.py)", [("underline ansicyan", "a.py")]),
        ("<http://a.b> http://a.b/_c_/.", [("underline", "http://a.b"), ("underline", "http://a.b/_c_/")]),
        ("## a ##", [("bold ansicyan", "a")]),
        ("### C#", [("bold", "C#")]),
    ],
)  # fmt: skip
def test_marks(text, spans):
    assert styled(text) == spans


@pytest.mark.parametrize(
    "text",
    [
        "<div>Vec<T></div> <!-- c --> [/bold]",
        "snake_case_names, __init__.py, _private and __main__",
        "2 * 3 * 4, 2*3*4, a**2 + b**2, (a)*(b)*(c)",
        "*.py,*.js src/**/a/** **/test_*.py f(*args, **kwargs) '*' or '*'",
        "handlers[i](x) [a][b] [^1]",
        '[ref]: ./there "Title"',
        r"C:\dir\.git \\host \(x\) ~/a ~/b",
        "**unclosed `too",
        "#hashtag &nope; &#27; &#x9d; &#8238; &#10; a && b",
        "a | b",
        "    # indented *code*",
    ],
)
def test_what_is_no_markup_shows_as_written(text):
    assert lines(text) == [text]


def test_escapes_and_entities():
    assert lines(r"\*a\* &lt;b&gt; &#65; " + "\x1b[2J") == ["*a* <b> A \\x1b[2J"]


def test_line_breaks_stay_and_gaps_are_even():
    assert lines("\n\na\nb\n\n\n\nc\n# d\n***\n\n", 4) == ["a", "b", "", "c", "", "d", "────"]


def test_lists_and_quotes_hang():
    assert_shows(
        """
        9. one two three four
          - five six seven
            * deep
        10. ten

            more
        - [x] done
        - [ ] to do
        > one two three four
        >
        > > - in
        out
        """,
        """
        9. one two three
           four
           ◦ five six
             seven
             ▪ deep
        10. ten

            more
        ✓ done
        ☐ to do
        ▎ one two three
        ▎ four
        ▎
        ▎ ▎ • in
        out
        """,
        width=17,
    )


def test_fences():
    assert_shows(
        """
        1. Run:
           ```sh
           a *b*

             - c
        under-indented
           ```
        2. Then
        ````md title=x
        ```
        ````
        ```a``` is inline
        ~~~
        # unclosed
        """,
        """
        1. Run:

             a *b*

               - c
             under-indented

        2. Then

          md title=x
          ```

        a is inline

          # unclosed
        """,
    )


@pytest.mark.parametrize(
    ("language", "start", "end", "style"),
    [
        ("python", 'x = """', '"""', "ansigreen"),
        ("js", "/*", "*/", "dim"),
        ("go", "x := `", "`", "ansigreen"),
        ("html", "<!--", "-->", "dim"),
    ],
)
@pytest.mark.parametrize("lead", [0, 15, 23])
def test_long_strings_and_comments_keep_their_colour(language, start, end, style, lead):
    unclosed = f"```{language}\n" + "y\n" * lead + f"{start}\n" + "if 1\n\n" * 50
    for text in (unclosed, f"{unclosed}{end}\n" + "y\n" * 40 + "```"):
        rows = Markdown(text).rows(80)
        assert [row[1:] for row in rows if "if" in text_of(row)] == [[(style, "if 1")]] * 50
        assert all(row[-1][0] == "" for row in rows if text_of(row) == "  y")


TABLE = """
    | Name | N | Notes |
    |:-:|--:|---|
    | `a|b` | 1 | one two three four |
    | 界面界 | 100 | x<br>y \\| z | extra |
    | short
    """


def test_a_table_is_aligned_by_cells():
    assert_shows(
        TABLE,
        """
         Name  │   N │ Notes
        ───────┼─────┼───────────────────
         a|b   │   1 │ one two three four
        界面界 │ 100 │ x
               │     │ y | z | extra
        short  │     │
        """,
    )


def test_a_tight_table_wraps_its_widest_column():
    assert lines(dedent(TABLE), 28)[1:5] == [
        "───────┼─────┼──────────────",
        " a|b   │   1 │ one two three",
        "       │     │ four",
        "───────┼─────┼──────────────",
    ]


def test_a_table_with_no_room_becomes_records():
    expected = ["Name: a|b", "N: 1", "Notes: one two three", "four", "", "Name: 界面界"]
    assert lines(dedent(TABLE), 20)[:6] == expected


def test_finished_rows_stay_where_they_are():
    text = "# Title\nSome **bold** words\n\n1. a\n   - b\n```py\nx = 1\n\ny = 2\n```\n> end\n"
    final, reply, most = lines(text, 20), Markdown(), 0
    for character in text:
        reply.add(character)
        shown = [text_of(row).rstrip() for row in reply.rows(20)]
        assert shown[:-1] == final[: max(len(shown) - 1, 0)]
        most = max(most, len(shown))
    assert most == len(final)


@pytest.fixture
def work(monkeypatch):
    """How many characters have been parsed, highlighted and wrapped."""
    done = {"inline": 0, "highlighted": 0, "wrap": 0}

    def count(module, name):
        real = getattr(module, name)

        def counted(subject, *rest):
            done[name] += len(subject if isinstance(subject, str) else text_of(subject))
            return real(subject, *rest)

        monkeypatch.setattr(module, name, counted)

    for module in (blocks, table):
        count(module, "inline")
        count(module, "wrap")
    count(highlight, "highlighted")
    return done


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "some prose here\n"),
        ("", "- an item here\n"),
        ("a|b\n-|-\n", "a cell|another\n"),
        ("```py\n", "name = other_name\n"),
        ('```py\n"""', "an endless string\n"),
        ("", "no line feed ever "),
        ("```py\n", "no line feed ever "),
    ],
)
def test_work_is_bounded_by_what_is_new(work, start, piece):
    reply = Markdown(start + piece * 2000)
    rows = reply.rows(80)
    work.update(dict.fromkeys(work, 0))
    assert reply.rows(80) is rows
    assert not any(work.values())
    reply.add(piece)
    reply.rows(80)
    assert 0 < max(work.values()) < 10_000
    work.update(dict.fromkeys(work, 0))
    reply.rows(60)
    assert work["inline"] == work["highlighted"] == 0


@pytest.mark.parametrize("piece", ["[", "[a](", "*a ", ">", "> - ", "`a``", "|", "_*", "&"])
def test_nasty_input_shows(piece):
    rows = Markdown(piece * 5000 + "end").rows(80)
    assert "end" in "".join(map(text_of, rows[-2:]))
    assert max(map(width_of, rows)) <= 80


def test_styles_suit_light_and_dark_themes():
    allowed = r"bold|dim|italic|underline|strike|ansi(red|green|yellow|brightblue|magenta|cyan)"
    used = [*highlight._STYLES.values(), *dict(styled("# a\n> - [x] `b` [c](d) ~~e~~"))]
    assert all(re.fullmatch(allowed, word) for style in used for word in style.split())
