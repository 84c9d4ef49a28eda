import json
import sys

import pytest

from hi.config.keys import Keys
from hi.errors import UsageError
from hi.llm.messages import ToolCall
from hi.tools.filtering import condense
from hi.workspace import overflow
from hi.workspace.workspace import open_workspace
from tests.agent.helpers import fill, needs
from tests.tools.helpers import KEY, commit_all, foreign_tool, full_text, git

FILLER = "".join(f"step {number} is done\n" for number in range(5000))


@pytest.mark.parametrize(
    "trouble",
    [
        "src/a.c:3:1: error: expected ';'\n    3 | int x\n",
        "ValueError: no\n",
        "--- FAIL: TestAdd (0.00s)\n    add_test.go:9: got 1, want 5\n",
        "thread 'main' panicked at src/main.rs:2:5:\nindex out of bounds\n",
        "npm ERR! code ENOENT\n",
        "sh: 1: cc: not found\n",
    ],
)
def test_trouble_in_the_middle_of_long_output_is_kept(trouble):
    text, is_partial = condense(FILLER + trouble + FILLER, 4000)
    assert trouble in text and is_partial and len(text) < 4100
    assert text.startswith("step 0 is") and text.endswith("step 4999 is done")


def test_trouble_is_found_under_a_progress_bar_and_inside_a_long_line():
    assert condense("10%\rerror: disk\r20%\r\x1b[Kdone\r\n", 4000) == ("error: disk\ndone", False)
    assert "fatal: here" in condense(f"{'x ' * 9000}fatal: here{' x' * 9000}", 4000)[0]


def test_errors_that_do_not_fit_are_counted():
    text, _ = condense("".join(f"error {number}\n" for number in range(5000)), 4000)
    shown = text.count("error ")
    assert f"left out; {5000 - shown:,} of them look like errors" in text


def test_repeats_are_counted_only_in_long_output():
    assert condense("a\n" * 9, 4000) == ("a\n" * 8 + "a", False)
    assert condense("a\n" * 9000 + "b", 4000)[0] == "a\n[the same line 8,999 more times]\nb"


async def test_of_a_real_test_run_the_failure_stays_and_the_whole_can_be_paged(use, project):
    test = "import pytest\n@pytest.mark.parametrize('n', range(200))\n"
    fill(project, {"test_a.py": f"{test}def test_n(n):\n    assert n != 77\n"})
    result = await use("bash", command=f"{sys.executable} -m pytest -v")
    for words in ("exit status 1", "test_n[77] FAILED", "assert 77 != 77", "1 failed, 199 passed"):
        assert words in result.text
    assert result.text.count("PASSED") == 2
    assert (await use("read", path=str(full_text(result)))).text.count("PASSED") == 199


async def test_raw_output_is_not_filtered(using):
    command = r"printf '\033[1ma\rb\n'; yes | head -3000"
    result = await using(bash_filter="echo filtered")("bash", command=command, raw=True)
    assert result.text == "\x1b[1ma\rb" + "\ny" * 3000


@needs("git")
@pytest.mark.parametrize("command", ["git diff", "cd . && env git -C . --no-pager diff | cat"])
async def test_what_git_shows_is_not_filtered(using, project, command):
    fill(project, {"f": ""})
    commit_all(project)
    fill(project, {"f": "the same\r\n" * 2000})
    result = await using(bash_filter="echo filtered")("bash", command=command)
    assert f"{result.text}\n" == git(project, "diff")


async def test_the_users_filter_decides_unless_it_fails_or_is_silent(using):
    command = "echo a; echo warning b; exit 2"
    result = await using(bash_filter="grep warning")("bash", command=command)
    assert result.text.startswith("Error: exit status 2\nwarning b\n[full text")
    assert full_text(result).read_text() == "a\nwarning b\n"
    for other in ("grep absent", "true", "echo half; exit 1", "no-such-program"):
        result = await using(bash_filter=other)("bash", command=command)
        assert result.text == "Error: exit status 2\na\nwarning b"


async def test_the_cap_holds_for_every_tool_and_loses_nothing(using, project):
    fill(project, {"f": FILLER})
    use = using(foreign_tool("s_get", FILLER), variables={"HI_TOOL_RESULT_CHARS": "1000"})
    for result in (await use("s_get"), await use("bash", command="cat f")):
        assert len(result.text) <= 1000 and "step 4999" in result.text
        assert full_text(result).read_text() == FILLER
    *lines, footer = (await use("read", path="f")).text.split("\n")
    assert lines == FILLER.split("\n")[: len(lines)] and f"offset={len(lines) + 1}]" in footer


async def test_no_part_of_a_key_survives_a_cut(using, workspace):
    workspace.keys.add(KEY)
    result = await using(foreign_tool("s_get", KEY * 9000))("s_get")
    assert "123" not in result.text + full_text(result).read_text()


@pytest.mark.parametrize("value", ["0", "-5", "lots", "1e4", "²", "9" * 5000], ids=lambda v: v[:4])
async def test_a_cap_that_is_no_size_is_a_usage_error(using, value):
    with pytest.raises(UsageError, match="HI_TOOL_RESULT_CHARS"):
        using(variables={"HI_TOOL_RESULT_CHARS": value})


async def test_saved_output_is_private_bounded_and_cleaned_up(project, tmp_path, monkeypatch):
    monkeypatch.setattr(overflow, "_MOST_BYTES", 25)
    async with open_workspace(project, {"TMPDIR": str(tmp_path)}, Keys()) as workspace:
        paths = [workspace.overflow.save("x" * 10) for _ in range(4)]
        assert [path.exists() for path in paths] == [False, False, True, True]
        assert (paths[3].stat().st_mode | paths[3].parent.stat().st_mode) & 0o077 == 0
    assert not paths[3].parent.exists()


async def test_a_command_still_answers_when_its_output_cannot_be_saved(use):
    result = await use("bash", command='rmdir "$TMPDIR"; seq 20000')
    assert "20000\n[the full text could not be saved" in result.text


async def test_the_tools_take_little_of_a_request(use):
    specs = [
        {
            "type": "function",
            "function": {"name": s.name, "description": s.description, "parameters": s.schema},
        }
        for s in use.toolbox.specs
    ]
    assert len(specs) == 13 and len(json.dumps(specs, separators=(",", ":"))) <= 4900


async def test_a_call_tells_which_paths_it_touches(use, project):
    (project / "link").symlink_to("real")
    patch = ToolCall("id", "apply_patch", {"patch": "*** Update File: link\n*** Move to: b/c\n"})
    assert use.toolbox.paths(patch) == [project / "real", project / "b/c"]
    assert use.toolbox.subject(patch) == "link, b/c"
    for name, arguments in [("read", {"path": 1}), ("read", {"path": "\0"}), ("open", {})]:
        assert use.toolbox.paths(ToolCall("id", name, arguments)) == []


async def test_an_error_that_looks_like_progress_is_kept(use):
    lines = "seq -f 'Collecting thing%g' 300 | sed '150s/$/ failed: permission denied/'"
    text = (await use("bash", command=lines)).text
    assert "thing150 failed" in text and "lines of progress" in text
