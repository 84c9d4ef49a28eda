import pygments.lexers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi.ui.highlight import highlighted

LANGUAGES = ["python", "js", "c", "rust", "bash", "console", "html", "yaml", "md", "diff", "nope"]
PIECES = ["\n", " ", "\t", "x", '"', '"""', "/*", "*/", "<a>", "$ ", "# ", "界", "\ufeff", "\x0c"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(LANGUAGES))
def test_each_line_keeps_its_text(code, language):
    rows = highlighted(code, language)
    assert ["".join(text for _, text in row) for row in rows] == code.split("\n")


@pytest.mark.parametrize("language", ["python", "py", "Python3", "src/a b/x.py", "x.pyi"])
def test_a_language_is_a_word_or_a_file_name(language):
    assert highlighted("pass", language) == [[("ansimagenta", "pass")]]


@pytest.mark.parametrize("name", ["Makefile", "a/Dockerfile", "CMakeLists.txt", "yml", "x.toml"])
def test_files_known_by_name(name):
    assert highlighted("# why", name) == [[("dim", "# why")]]


@pytest.mark.parametrize("language", ["", "nope", "notes.txt", "x.nope", ".", "/"])
def test_an_unknown_language_is_plain_and_scans_no_plugins(language, monkeypatch):
    monkeypatch.delattr(pygments.lexers, "find_plugin_lexers")
    assert highlighted("def f():\n\n  1", language) == [[("", "def f():")], [], [("", "  1")]]


def test_a_comment_keeps_its_colour_across_lines():
    rows = highlighted("/* a\r\nif\r\n*/", "js")
    assert rows == [[("dim", "/* a")], [("dim", "if")], [("dim", "*/")]]


def test_a_diff_is_red_and_green():
    rows = highlighted("@@ -1 +1 @@\n-a\n+b\n c", "diff")
    assert [row[0][0] for row in rows] == ["ansicyan", "ansired", "ansigreen", ""]


def test_a_very_long_line_is_plain_among_coloured_ones():
    line = "1, " * 1000
    assert highlighted(f"{line}\npass", "py") == [[("", line)], [("ansimagenta", "pass")]]
