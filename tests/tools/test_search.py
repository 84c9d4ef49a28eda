import os
import shutil
import tracemalloc

import pytest

from hi.workspace import search
from tests.agent.helpers import fill, needs
from tests.tools.helpers import commit_all, git

pytestmark = needs("git")

FILES = {
    ".gitignore": "ignored/\n",
    ".github/ci.yml": "needle: 1\n",
    "-": "needle\n",
    "a.py": "import os\n\ndef Needle():\n    return 'needle'\n",
    "binary": b"needle\0",
    "bom.txt": b"\xef\xbb\xbfneedle\r\nthread\r\n",
    "ignored/x.py": "needle\n",
    "latin.txt": b"caf\xe9 needle",
    "node_modules/m.js": "needle\n",
    "src/deep/b.c": "größe --pre=x\n",
}
# pattern, and the lines that match
SEARCHES = {
    "needle": "-:1 .github/ci.yml:1 a.py:4 bom.txt:1 latin.txt:1",
    "^needle$": "-:1 bom.txt:1",
    r"thread\Z": "bom.txt:2",
    "(?i)def needle": "a.py:3",
    "caf. n": "latin.txt:1",
    r"gr\w{2}e\b": "src/deep/b.c:1",
    "(?<=import )os": "a.py:1",
    "^[[:space:]]+return": "a.py:4",
    "impor{,1}t": "a.py:1",
    "^$": "a.py:2",
    "--pre=x": "src/deep/b.c:1",
    r"os\s+def": "",
}


@pytest.fixture(params=[pytest.param("rg", marks=needs("rg")), "re"])
async def engine(request, workspace, tmp_path):
    """Leaves on PATH only git, and perhaps rg."""
    (folder := tmp_path / "bin").mkdir()
    for program in {"git", request.param} - {"re"}:
        (folder / program).symlink_to(shutil.which(program))
    workspace.shell.env["PATH"] = str(folder)


@pytest.mark.parametrize("is_repository", [False, True])
async def test_grep_finds_the_same_with_and_without_rg(use, project, engine, is_repository):
    fill(project, FILES)
    (project / "link").symlink_to("a.py")
    if is_repository:
        git(project, "init", "-q")
    os.mkfifo(project / "fifo")
    for pattern, expected in SEARCHES.items():
        rows = (await use("grep", pattern=pattern)).text.replace("[no matches]", "").splitlines()
        assert " ".join(":".join(row.split(":")[:2]) for row in rows) == expected, pattern
    assert "not a valid regular expression" in (await use("grep", pattern="f(")).text


@needs("rg")
async def test_rg_spares_re_the_files_with_no_match_and_reads_no_config(use, workspace, project):
    fill(project, {"slow": "a" * 80 + "b\n", "fast": "aa\n", "config": "--invert-match\n"})
    workspace.shell.env["RIPGREP_CONFIG_PATH"] = str(project / "config")
    assert (await use("grep", pattern="^(a+)+$")).text == "fast:1:aa"


async def test_a_pattern_that_backtracks_for_ever_is_stopped(use, project, monkeypatch):
    monkeypatch.setattr(search, "_SECONDS", 1)
    fill(project, {"f": "a" * 80 + "b\n"})
    result = await use("grep", pattern="^(a+)+$")
    assert result.is_error and "simpler pattern" in result.text


async def test_grep_is_narrowed_by_path_and_glob_and_shows_context(use, project):
    fill(project, FILES)
    assert (await use("grep", pattern="needle", path="ignored")).text == "ignored/x.py:1:needle"
    assert (await use("grep", pattern="Needle|import", glob="*.{py,c}", context=1)).text == (
        "a.py:1:import os\na.py-2-\na.py:3:def Needle():\na.py-4-    return 'needle'"
    )


async def test_grep_says_what_it_leaves_out(use, project):
    fill(project, {"long": "x" * 5_000_000 + "needle", "many": "hay\n" * 1000, "binary": b"\0"})
    fill(project, {"log": "needle\n" * 2000})
    os.truncate(project / "log", 2 << 30)
    os.mkfifo(project / "fifo")
    tracemalloc.start()
    row, note = (await use("grep", pattern="needle")).text.split("\n")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "xneedle [from column=4999901" in row and len(row) < 400 and peak < 2_000_000
    assert "too large, such as log" in note
    assert (
        "log:200:needle\n[matches after" in (await use("grep", pattern="needle", path="log")).text
    )
    assert "not a regular file" in (await use("grep", pattern="x", path="fifo")).text
    assert "binary" in (await use("grep", pattern="x", path="binary")).text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, "a.py"),
        ({"pattern": "**/*.{c,yml}"}, ".github/ci.yml\nsrc/deep/b.c"),
        ({"pattern": "src/*.c"}, "[no such files]"),
        ({"pattern": "deep/?.[a-c]", "path": "src"}, "src/deep/b.c"),
        ({"pattern": "**/" * 50 + "*a" * 50}, "[no such files]"),
        ({"pattern": "{a,b}" * 50}, "Error: the pattern has over 256 alternatives"),
        ({"pattern": "*", "path": "a.py"}, "Error: a.py is not a folder"),
    ],
)
async def test_glob_finds_files_by_name(use, project, arguments, expected):
    fill(project, FILES)
    assert (await use("glob", **arguments)).text == expected


async def test_the_index_is_not_believed_over_the_disk(use, project, tmp_path):
    fill(project, {"gone": "", "moved/f": "", "inner/f": ""})
    commit_all(project / "inner")
    commit_all(project)
    (project / "gone").unlink()
    (project / "moved").rename(tmp_path / "elsewhere")
    (project / "moved").symlink_to(tmp_path / "elsewhere")
    assert (await use("glob", pattern="*")).text == "inner/f\nmoved"


async def test_list_shows_one_folder_whatever_its_names(use, project):
    fill(project, {"d/f": "", "b": "", **{f"many/{number:03}": "" for number in range(502)}})
    (project / "link").symlink_to("d")
    assert (await use("list")).text == "b\nd/\nlink -> d\nmany/"
    assert (await use("list", path="many")).text.endswith("499\n[2 more left out]")


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such a name")
async def test_a_name_that_is_not_utf8_spoils_no_result(use, project):
    fill(project, {os.fsdecode(b"caf\xe9"): "needle", "other": ""})
    assert (await use("list")).text == (await use("glob", pattern="*")).text == "caf?\nother"
    assert (await use("grep", pattern="needle")).text == "caf?:1:needle"
