import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi.workspace import edits
from tests.agent.helpers import fill
from tests.tools.helpers import KEY, files_limited_to, tree

BOM = b"\xef\xbb\xbf"
SJIS = "# 表示\n".encode("shift-jis")

# before, old_text, new_text, after
EDITS = {
    "crlf": (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
    "crlf, from a line's end": (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
    "mixed": (b"a\r\nb\nc\r\nd\n", "a\nb\nc", "a\nb\nC", b"a\r\nb\nC\r\nd\n"),
    "cr": (b"a\rb\r", "a\nb", "b\na", b"b\ra\r"),
    "bom, no final newline": (BOM + b"a\r\nb", "a\nb", "x\ny", BOM + b"x\r\ny"),
    "latin-1": (b"# caf\xe9\nx = 1\n", "x = 1", "x = 2", b"# caf\xe9\nx = 2\n"),
    "shift-jis": (SJIS + b"x = 1\n", "x = 1", "x = 2", SJIS + b"x = 2\n"),
    "not a pattern": (b"a.*(b) axb\n", "a.*(b)", r"\1 \g<0> $&", b"\\1 \\g<0> $& axb\n"),
    "other separators": ("a\u2028b\fc\n".encode(), "c", "雪", "a\u2028b\f雪\n".encode()),
    "both lines keep their own ending": (b"0\r\na\nb\r\n", "a\nb", "x\ny", b"0\r\nx\ny\r\n"),
    "curly quotes": (
        "\u201cx\u201d \u2013 f(\u2018a\u2019) \u2014 y  \n".encode(),
        "f('a')",
        "g()",
        "\u201cx\u201d \u2013 g() \u2014 y  \n".encode(),
    ),
    "spaces at the ends": (
        b"z \na  \r\nb\t\r\nc \n",
        "a\nb\nc",
        "a\nB\nc",
        b"z \na  \r\nB\r\nc \n",
    ),
    "spaces only in old_text": (b"x = 10\nx = 1\n", "x = 1 ", "x = 2", b"x = 10\nx = 2\n"),
    "an exact match wins": ("\u2018a\u2019 'a'".encode(), "'a'", "b", "\u2018a\u2019 b".encode()),
    "latin-1, as it was read": (b"caf\xe9\n1\n1", "caf\ufffd\n1", "caf\ufffd\n2", b"caf\xe9\n2\n1"),
    "deletion": (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
}

# before, old_text, new_text, what the model is told
REFUSALS = {
    "empty": (b"a\n", "", "x", "0 matches"),
    "empty file": (b"", "a", "x", "0 matches"),
    "absent": (b"a\n", "b", "x", "0 matches"),
    "thrice": (b"a a a\n", "a", "x", "3 matches"),
    "overlapping": (b"---\n", "--", "x", "2 matches"),
    "once in each ending": (b"a\nb a\r\nb", "a\nb", "x", "2 matches"),
    "twice, loosely": (b"a \nb\na\t\nb\n", "a\nb", "x", "2 matches (see line 1, 3)"),
    "only spaces": (b"a\nb\n", " \n", "x", "0 matches"),
    "half a character": (SJIS, "\\", "/", "inside a character"),
    "no change": (b"a\n", "a", "a", "nothing changed"),
    "utf-16": ("a = 1\n".encode("utf-16"), "a", "b", "UTF-16"),
    "utf-8 into latin-1": (b"caf\xe9 x\n", "x", "\ufffd", "not UTF-8"),
    "half a pair": (b"a\n", "a", "\ud83d", "surrogate"),
}

# before, content, after
WRITES = {
    "bom and crlf": (BOM + b"a\r\nb\r\n", "a\nc\nd\n", BOM + b"a\r\nc\r\nd\r\n"),
    "mixed": (b"a\r\nb\nc\r\n", "a\nb\nx\n", b"a\r\nb\nx\r\n"),
    "latin-1, as it was read": (b"# caf\xe9\n1\n", "# caf\ufffd\n2\n", b"# caf\xe9\n2\n"),
    "empty": (b"", "a\r\nb\n", b"a\r\nb\n"),
}


@pytest.mark.parametrize("case", EDITS)
async def test_an_edit_changes_no_other_byte(use, project, case):
    before, old, new, after = EDITS[case]
    fill(project, {"f": before})
    assert (await use("edit", path="f", old_text=old, new_text=new)).text == "Made 1 change in f."
    assert (project / "f").read_bytes() == after


@pytest.mark.parametrize("case", REFUSALS)
async def test_a_refused_edit_says_why_and_leaves_the_file(use, project, case):
    before, old, new, words = REFUSALS[case]
    fill(project, {"f": before})
    result = await use("edit", path="f", old_text=old, new_text=new)
    assert result.is_error and words in result.text
    assert (project / "f").read_bytes() == before


async def test_replace_all_counts_matches_that_do_not_overlap(use, project):
    fill(project, {"f": "------"})
    result = await use("edit", path="f", old_text="--", new_text="-+-", replace_all=True)
    assert "3 changes" in result.text
    assert (project / "f").read_text() == "-+-" * 3


@pytest.mark.parametrize("case", WRITES)
async def test_a_write_keeps_the_manner_of_the_file(use, project, case):
    before, content, after = WRITES[case]
    fill(project, {"f": before})
    await use("write", path="f", content=content)
    assert (project / "f").read_bytes() == after


async def test_mode_and_links_survive(use, project):
    fill(project, {"script": "old", "one": "old"})
    (project / "script").chmod(0o755)
    (project / "soft").symlink_to("script")
    (project / "two").hardlink_to(project / "one")
    await use("edit", path="soft", old_text="old", new_text="new")
    await use("write", path="one", content="n")
    assert (project / "soft").is_symlink()
    assert (project / "script").read_text() == "new"
    assert (project / "script").stat().st_mode & 0o777 == 0o755
    assert (project / "two").read_text() == "n"


@pytest.mark.parametrize("names", [["f"], ["f", "link"]])
async def test_a_failed_write_leaves_the_old_content(use, project, names):
    fill(project, {"f": "precious"})
    for name in names[1:]:
        (project / name).hardlink_to(project / "f")
    with files_limited_to(1000):
        result = await use("write", path="f", content="x" * 100_000)
    assert result.is_error
    assert {each.name: each.read_text() for each in project.iterdir()} == dict.fromkeys(
        names, "precious"
    )


async def test_writes_stay_in_the_workspace_and_the_temp_folder(use, project, tmp_path):
    (project / "out").symlink_to(tmp_path)
    for path in ("../escaped", "out/escaped", str(tmp_path / "escaped"), "../project2/escaped"):
        assert "outside the workspace" in (await use("write", path=path, content="x")).text
    assert list(tmp_path.glob("**/escaped")) == []
    for path in ("new/deep/file", str(tmp_path / "temp/file")):
        await use("write", path=path, content="x")
        assert (project / path).read_text() == "x"


async def test_a_long_file_is_read_in_pages(use, project):
    fill(project, {"f": BOM + b"".join(b"%d\r\n" % number for number in range(1, 301))})
    first = (await use("read", path="f")).text.split("\n")
    assert first == [*map(str, range(1, 241)), "[lines 1-240; for more, use offset=241]"]
    assert (await use("read", path="f", offset="299", limit=None)).text == "299\n300"
    assert "ends before" in (await use("read", path="f", offset=301)).text


async def test_a_huge_line_is_read_in_flat_memory(use, project):
    fill(project, {"f": b"x" * 20_000_000 + b"\nnext\n"})
    tracemalloc.start()
    text = (await use("read", path="f")).text
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert text.endswith("column=2001 on]\nnext") and len(text) < 3000
    assert peak < 2_000_000


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("fifo", "not a regular file"),
        (".", "a folder"),
        ("binary", "binary"),
        ("loop", "symbolic links"),
        ("binary/below", "Not a directory"),
        ("a\0b", "NUL"),
        ("x" * 5000, "too long"),
    ],
    ids=lambda value: value[:12].replace("\0", ""),
)
async def test_what_is_not_a_text_file_is_refused_at_once(use, project, path, words):
    os.mkfifo(project / "fifo")
    (project / "loop").symlink_to("loop")
    fill(project, {"binary": b"\x7fELF\0\0"})
    assert words in (await use("read", path=path)).text
    assert words in (await use("write", path=path, content="x")).text


async def test_a_wrong_call_tells_the_model_what_is_expected(use):
    assert "write, edit, multi_edit" in (await use("open", path="f")).text
    assert "`content`: string" in (await use("write", path="f")).text
    assert "`offset`: integer" in (await use("read", path="f", offset=True)).text
    assert "too large" in (await use("read", path="f", offset=10**30)).text


LINES = st.lists(st.tuples(st.sampled_from(["", "x", " x "]), st.sampled_from(["\n", "\r\n"])))


@given(LINES, LINES, st.sampled_from([b"", BOM]))
def test_changing_one_line_keeps_all_around_it_whichever_way_it_is_sent(above, below, bom):
    before, after = ("".join(map("".join, lines)).encode() for lines in (above, below))
    data, expected = (bom + before + line + after for line in (b"old\r\n", b"new\r\n"))
    shown = edits.as_shown(data)
    changed = shown.replace("old", "new")
    assert edits.replace(data, "old", "new", everywhere=False)[0] == expected
    assert edits.replace(data, shown, changed, everywhere=False)[0] == expected
    assert edits.rewrite(data, changed) == expected


@pytest.mark.parametrize(
    "wrong",
    ["def f70(x):\n  return x + 70", "def f70(x):\n    return x + 71", "f70(y):\n    retrun x"],
)
async def test_a_failed_edit_shows_text_that_the_next_one_can_use(use, project, wrong):
    fill(project, {"f": "".join(f"def f{n}(x):\n    return x + {n}\n\n" for n in range(100))})
    result = await use("edit", path="f", old_text=wrong, new_text="")
    shown = result.text.partition(":\n")[2]
    assert "def f70(x):\n    return x + 70" in shown and shown.count("\n") < 8
    assert not (await use("edit", path="f", old_text=shown, new_text="")).is_error


async def test_several_edits_build_on_each_other(use, project):
    fill(project, {"f": b"a\r\nb\r\n"})
    steps = [
        {"old_text": "a", "new_text": "b"},
        {"old_text": "b", "new_text": "c", "replace_all": True},
    ]
    assert (await use("multi_edit", path="f", edits=steps)).text == "Made 3 changes in f."
    assert tree(project) == {"f": b"c\r\nc\r\n"}


@pytest.mark.parametrize("last", [{"old_text": "z", "new_text": ""}, {"old_text": "b"}, "b"])
async def test_one_bad_edit_among_several_stops_all(use, project, last):
    fill(project, {"f": "a\nb\n"})
    result = await use("multi_edit", path="f", edits=[{"old_text": "a", "new_text": "x"}, last])
    assert "edit 2 failed" in result.text and tree(project) == {"f": b"a\nb\n"}


async def test_edits_land_in_order_however_the_file_is_spelt(use, project):
    fill(project, {"a.py": "0"})
    (project / "link").symlink_to("a.py")
    await use("read", path="a.py")
    for number, path in enumerate(["a.py", "./a.py", "link", str(project / "a.py"), "x/../link"]):
        await use("edit", path=path, old_text=str(number), new_text=str(number + 1))
    assert (await use("bash", command="cat a.py")).text == "5"


CHANGES = {
    "write": {"path": "f", "content": "b\n"},
    "edit": {"path": "f", "old_text": "a", "new_text": "b"},
    "multi_edit": {"path": "f", "edits": [{"old_text": "a", "new_text": "b"}]},
    "apply_patch": {"patch": "*** Update File: f\n-a\n+b\n"},
}


@pytest.mark.parametrize("tool", CHANGES)
async def test_a_file_that_the_user_saved_must_be_read_again(use, project, tool):
    fill(project, {"f": "a\n1\n"})
    await use("read", path="f")
    before = (project / "f").stat()
    fill(project, {"f": "a\n2\n"})
    os.utime(project / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "read it again" in (await use(tool, **CHANGES[tool])).text
    assert tree(project) == {"f": b"a\n2\n"}
    await use("read", path="./f")
    (project / "f").touch()
    assert not (await use(tool, **CHANGES[tool])).is_error


async def test_so_must_one_that_the_model_only_wrote(use, project):
    await use("write", path="f", content="a\n")
    fill(project, {"f": "the user's\n"})
    assert "read it again" in (await use("write", path="f", content="b\n")).text


async def test_what_a_command_changed_may_be_edited_but_not_discarded(use, project):
    fill(project, {"f": "a\n"})
    await use("read", path="f")
    await use("bash", command="echo more >> f")
    assert not (await use("edit", **CHANGES["edit"])).is_error
    assert "read it again" in (await use("write", path="f", content="")).text
    assert tree(project) == {"f": b"b\nmore\n"}


async def test_a_command_does_not_excuse_a_save_that_came_before_it(use, project):
    fill(project, {"f": "a\n"})
    await use("read", path="f")
    fill(project, {"f": "a\nthe user's\n"})
    await use("bash", command="touch f")
    assert "read it again" in (await use("edit", **CHANGES["edit"])).text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write", {"path": "f", "content": "A=[hidden key]\nB=2\n"}),
        ("edit", {"path": "f", "old_text": "A=[hidden key]", "new_text": "C=[hidden key]"}),
        ("edit", {"path": "f", "old_text": KEY, "new_text": "[hidden key]"}),
        ("apply_patch", {"patch": "*** Delete File: f\n*** Add File: g\n+A=[hidden key]\n"}),
        ("bash", {"command": "echo 'A=[hidden key]' > f"}),
    ],
)
async def test_no_tool_puts_the_marker_over_a_key(use, workspace, project, tool, arguments):
    workspace.keys.add(KEY)
    fill(project, {"f": f"A={KEY}\nB=1\n"})
    assert (await use("read", path="f")).text == "A=[hidden key]\nB=1"
    assert "real key" in (await use(tool, **arguments)).text
    assert not (await use("edit", path="f", old_text="B=1", new_text="B=3")).is_error
    assert tree(project) == {"f": f"A={KEY}\nB=3\n".encode()}


async def test_all_of_a_long_line_can_be_read(use, project):
    line = "".join(f"{number}," for number in range(30_000))
    fill(project, {"f": f"first\n{line}\n"})
    text = ""
    for _ in range(6):
        page = await use("read", path="f", offset=2, limit=1, column=len(text) + 1)
        text += page.text.partition(" [")[0]
    assert text == line


@pytest.mark.parametrize("is_repository", [True, False])
async def test_an_ignored_file_is_replaced_only_after_a_read(use, project, is_repository):
    fill(project, {".gitignore": ".env\ndata/\n", ".env": "A=1\n", "data/x": "1\n", "f": "1\n"})
    if is_repository:
        await use("bash", command="git init -q")
    for path in (".env", "data/x"):
        assert "read it first" in (await use("write", path=path, content="new")).text
        await use("read", path=path)
    for path in (".env", "data/x", "data/new", "f"):
        assert not (await use("write", path=path, content="new")).is_error


async def test_a_key_that_a_cut_goes_through_is_hidden_on_both_sides(use, workspace, project):
    workspace.keys.add(key := "sk-or-v1-" + "0a1b2c3d4e5f6g7h8i9jklmnopqrstuvwxyzABCDEFGHIJKLMNOPQ")
    fill(project, {"f": f"{'x' * 1960}{key}\n", "g": f"needle{' ' * 260}{key}\n"})
    results = [await use("read", path="f"), await use("read", path="f", column=1967)]
    for result in [*results, await use("grep", pattern="needle")]:
        assert "[hidden key]" in result.text and "6g7h" not in result.text
