import re

import pytest
import trio.testing

from hi.config.schema import PermissionSettings
from hi.errors import UsageError
from hi.tools.guards.permissions import Permissions, Verdict
from hi.tools.tool import Reach
from tests.agent.helpers import fill, needs
from tests.tools.helpers import commit_all, foreign_tool, full_text, tree

GO, ASK, REFUSE = Verdict


def verdict(workspace, command, **rules):
    permissions = Permissions(workspace, PermissionSettings(**rules))
    return permissions.judge("bash", Reach(command=command)).verdict


def user(*answers):
    async def confirm(text):
        confirm.asked.append(text)
        return answers[len(confirm.asked) - 1]

    confirm.asked = []
    return confirm


@pytest.mark.parametrize(
    "command",
    ["make", "make lint && make  'a; touch x'", "(make $X) 2>&1 >/dev/null", "make $(make name)"],
)
async def test_an_allow_rule_lets_its_commands_run(workspace, command):
    assert verdict(workspace, command, allow=["bash: make *"]) is GO


@pytest.mark.parametrize(
    "command",
    [
        *("make lint && touch x", "make $(touch x)", "make lint\ntouch x", 'make "`touch x`"'),
        *("make | touch x", "make & touch x", "make <(touch x)", "make ${A:-$(touch x)}"),
        *("make <<E\n$(touch x)\nE", "make # '\ntouch x", "make() { touch x; }; make"),
        *('make "$\\\n(touch x)"', "make <\\\n<E\nmake '\nE\ntouch x\n'"),
        *("make > x", "make >& x", "> x", "PATH=. make", "PATH=.; make", "./make", "maker"),
        *("'make /../touch' x", "make ${A:='a[$(touch x)]'} $((A))", "sh -c make"),
    ],
)
async def test_nothing_else_rides_along(workspace, command):
    assert verdict(workspace, command, allow=["bash: make *"]) is REFUSE
    assert verdict(workspace, command, allow=["bash: make *", "bash: *"]) is GO


async def test_a_rule_may_spell_out_quotes_variables_and_redirections(workspace):
    allow = ['bash: echo "a b"', "bash: CI=1 make * > logs/*", "bash: ls [a]?"]
    assert verdict(workspace, "echo a\\ b; CI=1 make x >>logs/x; ls [a]?", allow=allow) is GO
    assert verdict(workspace, "echo a b", allow=allow) is REFUSE
    assert verdict(workspace, "ls ab", allow=allow) is REFUSE


@pytest.mark.parametrize(
    "command",
    [
        *("git push", "(git push x)", "A=1 env B=2 git push", "/usr/bin/git -C x 'push'"),
        *("sh -c 'true; git push'", "eval git push", "echo x | xargs git push", "G=git; $G push"),
        *("echo $(timeout 5 git push)", "$(cat program) push"),
    ],
)
async def test_deny_and_ask_rules_see_through_wrappers(workspace, command):
    rule = ["bash: git push *"]
    assert verdict(workspace, command, deny=rule, ask=rule, allow=["bash"]) is REFUSE
    assert verdict(workspace, command, ask=rule, allow=["bash"]) is ASK
    assert verdict(workspace, "echo git push; git pushy", deny=rule) is GO


async def test_an_ask_rule_covers_only_what_it_matches(workspace):
    rules = {"allow": ["bash: make *"], "ask": ["bash: git push *"]}
    assert verdict(workspace, "make && git push", **rules) is ASK
    assert verdict(workspace, "touch x && git push", **rules) is REFUSE
    assert verdict(workspace, "touch x", allow=["bash: make *"], ask=["bash"]) is ASK


async def test_an_allow_list_leaves_what_undo_covers_and_blocks_the_rest(using, project):
    use = using(foreign_tool("db_drop"), foreign_tool("fs_get"), allow=["bash: echo *", "fs_*"])
    assert not (await use("write", path="f", content="a")).is_error
    assert (await use("read", path="f")).text == "a"
    assert (await use("fs_get")).text == "done"
    for result in (await use("db_drop"), await use("commit", message="m")):
        assert "no rule allows" in result.text
    assert "no rule allows `touch x`" in (await use("bash", command="echo; touch x")).text
    assert tree(project) == {"f": b"a"}


async def test_a_servers_tool_is_matched_by_name_and_first_argument(using):
    use = using(foreign_tool("fs_put"), deny=["fs_put: /etc/*", "absent_tool"])
    assert (await use("fs_put", path="/etc/x")).is_error
    assert not (await use("fs_put", path="/srv/x")).is_error


def changes_to(path):
    edit = {"old_text": "secret", "new_text": "x"}
    return [
        ("write", {"path": path, "content": "x"}),
        ("edit", {"path": path, **edit}),
        ("multi_edit", {"path": path, "edits": [edit]}),
        ("apply_patch", {"patch": f"*** Add File: a\n+a\n*** Delete File: {path}\n"}),
        ("apply_patch", {"patch": f"*** Update File: {path}\n*** Move to: moved\n"}),
        ("apply_patch", {"patch": f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-secret\n+x\n"}),
    ]


@needs("git")
@pytest.mark.parametrize(
    "rule", ["read: private/**", "read: private", "grep: *.pem", "*: ./PRIVATE/", "read: door/*"]
)
async def test_what_may_not_be_read_shows_in_no_tool(using, project, rule):
    fill(project, {"private/key.pem": "old\n", "open": "old\n"})
    (project / "door").symlink_to("private")
    (project / "link").symlink_to("private/key.pem")
    commit_all(project)
    fill(project, {"private/key.pem": "secret\n", "open": "no secret\n"})
    use = using(deny=[rule])
    for path in ("private/key.pem", "link", "door/key.pem", "open/../private/key.pem"):
        reads = [(tool, {"path": path, "pattern": "s"}) for tool in ("read", "grep", "diff")]
        for tool, arguments in (*reads, *changes_to(path)):
            assert f'the deny rule "{rule}"' in (await use(tool, **arguments)).text
    note = "[1 left out by the user's permission rules]"
    assert (await use("grep", pattern="secret")).text == f"open:1:no secret\n{note}"
    assert "+no secret" in (diff := (await use("diff")).text) and "key.pem" not in diff
    assert "key.pem" not in (await use("glob", pattern="*")).text


@pytest.mark.parametrize("rule", ["write: lock", "edit: lock", "write_file: {a.c,lock}"])
async def test_what_may_not_be_changed_can_still_be_read(using, project, rule):
    fill(project, {"sub/lock": "secret\n"})
    use = using(deny=[rule])
    for tool, arguments in changes_to("sub/lock"):
        assert "refused" in (await use(tool, **arguments)).text
    assert (await use("read", path="sub/lock")).text == "secret"


@needs("git")
async def test_allow_rules_on_paths_narrow_the_file_tools(using, project):
    fill(project, {"docs/a": "text", "src/b": "text"})
    (project / "docs/link").symlink_to("../src/b")
    use = using(
        foreign_tool("s_get", "x\n" * 50_000), allow=["write: docs/**", "read: docs", "s_get"]
    )
    for path, is_allowed in {"docs/a": True, "src/b": False, "docs/link": False}.items():
        assert (await use("read", path=path)).is_error != is_allowed
        assert (
            await use("edit", path=path, old_text="t", new_text="T", replace_all=True)
        ).is_error != is_allowed
    assert (await use("grep", pattern="ex")).text.startswith("docs/a:1:TexT\n[1 left out")
    assert not (await use("read", path=str(full_text(await use("s_get"))))).is_error


async def test_only_a_rule_that_names_the_place_opens_it(using, project, tmp_path):
    fill(project, {".git/config": ""})
    (project / "link").symlink_to(".git")
    barred = ["~/notes/a", "../other", ".git/hooks/x", "link/config", "sub/.GIT/config", "sub/.git"]
    for rules in ([], ["write"], ["write: *", "*: **"]):
        for path in barred:
            path = path.replace("~", str(tmp_path / "home"))
            result = await using(allow=rules)("write", path=path, content="x")
            assert "where undo does not reach" in result.text
    use = using(allow=["write: ~/notes/**"])
    for path in (tmp_path / "home/notes/a", project / "f"):
        assert not (await use("write", path=str(path), content="x")).is_error
    assert (await use("write", path="../other", content="x")).is_error
    use = using(allow=["write: .git/hooks/*"])
    assert not (await use("write", path=".git/hooks/x", content="x")).is_error
    assert (await use("write", path=".git/config", content="x")).is_error


async def test_by_default_nothing_asks(using):
    use = using(foreign_tool("s_put"), confirm=user())
    results = [await use("write", path="f", content=""), await use("bash", command="true")]
    assert not any(result.is_error for result in [*results, await use("s_put")])


async def test_with_ask_the_user_sees_each_write_and_command_and_decides(using, project):
    fill(project, {"f": "a\nb\n"})
    confirm = user(False, True, False, False)
    use = using(foreign_tool("s_put"), always_ask=True, allow=["bash: true"], confirm=confirm)
    assert "did not allow" in (await use("write", path="g", content="new\n")).text
    await use("edit", path="f", old_text="b", new_text="c")
    await use("edit", path="f", old_text="would fail", new_text="")
    await use("read", path="f")
    await use("bash", command="true")
    await use("bash", command="touch x")
    await use("s_put", path="p")
    assert confirm.asked == [
        "write: create g\n@@ -1 +1 @@\n+new",
        "edit: change f\n@@ -1 +1 @@\n a\n-b\n+c",
        "bash: touch x",
        's_put: {"path": "p"}',
    ]
    assert tree(project) == {"f": b"a\nc\n"}


async def test_without_a_terminal_what_would_ask_is_refused(using, project):
    result = await using(ask=["bash: touch *"])("bash", command="touch x")
    assert '"bash: touch *"' in result.text and "no terminal" in result.text
    assert tree(project) == {}


async def test_calls_that_overlap_ask_one_at_a_time(using):
    events = []

    async def confirm(text):
        events.append("asked")
        await trio.testing.wait_all_tasks_blocked()
        events.append("answered")
        return True

    use = using(ask=["list"], confirm=confirm)
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(use, "list")
    assert events == ["asked", "answered"] * 2


@pytest.mark.parametrize(
    "rule", ["", "cargo *", "Bash(cargo *)", "bash:", ": x", "bsah: rm *", "bash: curl * | sh"]
)
async def test_a_malformed_rule_is_a_usage_error_that_names_it(using, rule):
    with pytest.raises(UsageError, match=re.escape(f'"{rule}"')):
        using(deny=[rule])
