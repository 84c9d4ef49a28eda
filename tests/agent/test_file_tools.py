import os
import resource
import tracemalloc
from contextlib import contextmanager

import pytest

from tests.agent.helpers import fill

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
    "deletion": (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
}

# before, old_text, new_text, what the model is told
REFUSALS = {
    "empty": (b"a\n", "", "x", "0 matches"),
    "absent": (b"a\n", "b", "x", "0 matches"),
    "thrice": (b"a a a\n", "a", "x", "3 matches"),
    "overlapping": (b"---\n", "--", "x", "2 matches"),
    "once in each ending": (b"a\nb a\r\nb", "a\nb", "x", "2 matches"),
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


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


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
    assert text.endswith("left out]\nnext") and len(text) < 3000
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
    assert "read, write, edit, bash" in (await use("open", path="f")).text
    assert "`content`: string" in (await use("write", path="f")).text
    assert "`offset`: integer" in (await use("read", path="f", offset=True)).text
