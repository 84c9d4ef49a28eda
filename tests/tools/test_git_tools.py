import os

import pytest

from hi.config.schema import ToolMode
from tests.agent.helpers import fill, needs
from tests.tools.helpers import commit_all, git

pytestmark = needs("git")


async def test_diff_shows_staged_unstaged_and_new_files(use, project):
    fill(project, {"a": "1\n", "sub/b": "1\n"})
    commit_all(project)
    assert (await use("diff")).text == "[no changes]"
    fill(project, {"a": "2\n", "sub/b": "3\n", "new": ""})
    git(project, "add", "a")
    expected = git(project, "diff", "HEAD") + "New files, which git does not track:\nnew"
    assert (await use("diff")).text == expected
    assert (await use("diff", path="sub")).text == git(project, "diff", "sub").rstrip()
    git(project, "commit", "-qam", "next")
    assert "+2" in (await use("diff", ref="HEAD~", path="a")).text


async def test_diff_works_before_the_first_commit_and_says_when_it_cannot(use, project):
    fill(project, {"a": "1\n"})
    assert "not a git repository" in (await use("diff")).text
    git(project, "init", "-q")
    git(project, "add", "a")
    assert (await use("diff")).text.endswith("+1")


async def test_commit_takes_the_named_files_or_else_all(use, project):
    commit_all(project)
    fill(project, {"--all": "", "b": "", "*": ""})
    assert "--amend" in (await use("commit", message="--amend", paths=["--all", "*"])).text
    assert git(project, "status", "--short") == "?? b\n"
    await use("commit", message="Add b\n\nIt was missing.")
    assert git(project, "log", "--format=%s") == "Add b\n--amend\nstart\n"
    assert "nothing to commit" in (await use("commit", message="again")).text


async def test_a_hook_that_objects_stops_the_commit(use, project):
    commit_all(project)
    fill(project, {"a": "", ".git/hooks/pre-commit": "#!/bin/sh\necho bad style; exit 1\n"})
    (project / ".git/hooks/pre-commit").chmod(0o755)
    result = await use("commit", message="a")
    assert result.is_error and "bad style" in result.text


def everything(root):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ino) for path in root.rglob("*")}


READING_CALLS = [
    ("diff", {}),
    ("diff", {"ref": "--output=written"}),
    ("diff", {"path": "--output=written"}),
    ("grep", {"pattern": "--pre=./trap"}),
    ("grep", {"pattern": "1", "glob": "--pre=./trap"}),
    ("glob", {"pattern": "*"}),
    ("list", {}),
    ("read", {"path": "changed"}),
]


@pytest.mark.parametrize(
    "key",
    [
        "core.fsmonitor",
        "diff.external",
        "diff.a=b.command",
        "diff.a=b.textconv",
        "filter.a=b.clean",
        "filter.a=b.process",
    ],
)
async def test_read_only_tools_write_nothing_and_run_nothing_configured(using, project, key):
    trap = f"#!/bin/sh\ntouch '{project}/sprung'\n"
    for root in (project / "inner", project):
        fill(root, {"changed": "1\n", "touched": "1\n", "trap": trap})
        (root / "trap").chmod(0o755)
        commit_all(root)
    for root in (project / "inner", project):
        fill(root, {"changed": "2\n", ".gitattributes": "* diff=a=b filter=a=b\n"})
        os.utime(root / "touched", (1, 1))
        git(root, "config", key, f"{project}/trap")
    git(project, "config", "diff.submodule", "diff")
    before = everything(project)

    use = using(tool_mode=ToolMode.READ_ONLY)
    assert {spec.name for spec in use.toolbox.specs} == {name for name, _ in READING_CALLS}
    results = [await use(name, **arguments) for name, arguments in READING_CALLS]
    assert "no such tool" in (await use("write", path="f", content="")).text
    assert "-1\n+2" in results[0].text and "touched" not in results[0].text
    assert everything(project) == before

    await using()("bash", command="git diff")
    assert (project / "sprung").exists(), "the trap works"


async def test_diff_fetches_nothing_for_a_partial_clone(use, project, tmp_path):
    origin = tmp_path / "origin"
    for text in "12":
        fill(origin, {"f": text})
        commit_all(origin)
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(project, "clone", "-q", "--filter=blob:none", f"file://{origin}", ".")
    before = everything(project)
    assert (await use("diff", ref="HEAD~")).is_error
    assert everything(project) == before
