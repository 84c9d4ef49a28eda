import random
import shutil
import subprocess

import pytest

from tests.agent.helpers import fill, needs
from tests.tools.helpers import commit_all, files_limited_to, git, tree

TWINS = "def f():\n    return 1\n\ndef g():\n    return 1\n"


def envelope(body):
    return f"*** Begin Patch\n{body}*** End Patch\n"


def update(hunks):
    return envelope(f"*** Update File: f\n{hunks}")


def unified(hunks):
    return f"--- a/f\n+++ b/f\n{hunks}"


# before, patch, after
APPLIED = {
    "anchor": (TWINS, update("@@ def g\n-    return 1\n+    x\n"), TWINS[:-9] + "x\n"),
    "anchor repeated as context": ("a\nb\n", update("@@ a\n a\n-b\n+c\n"), "a\nc\n"),
    "one anchor, two hunks": ("a\nb\nc\n", update("@@ a\n-b\n+B\n@@ a\n-c\n+C\n"), "a\nB\nC\n"),
    "end of file": ("a\nb\na\n", update("-a\n+c\n*** End of File\n"), "a\nb\nc\n"),
    "empty file": ("", update("@@\n+a\n"), "a\n"),
    "only added": ("a\nb\n", update("@@\n+c\n"), "a\nb\nc\n"),
    "only added, after an anchor": ("a\nb\n", update("@@ a\n+c\n"), "a\nc\nb\n"),
    "out of order": ("a\nb\nc\n", update("@@\n-c\n+C\n@@\n-a\n+A\n"), "A\nb\nC\n"),
    "bare empty line": ("a\n\nb\n", update("@@\n a\n\n-b\n+c\n\n"), "a\n\nc\n"),
    "bom, crlf, no final newline": ("\ufeffa\r\nb", update("-a\n b\n+c\n"), "\ufeffb\r\nc"),
    "look-alikes": ("\u201ca\u201d \nb\t\n", update(' "a"\n-b\n+c\n'), "\u201ca\u201d \nc\n"),
    "in a fence": ("a\n", "```\n" + update("-a\n+b\n") + "```\n", "b\n"),
    "wrapped twice": ("a\n", update("-a\n+b\n") + update("-b\n+c\n"), "c\n"),
    "sent with crlf": ("a\n", update("-a\n+b\n").replace("\n", "\r\n"), "b\n"),
    "deleted, then added": ("a\n", envelope("*** Delete File: f\n*** Add File: f\n+b\n"), "b\n"),
    "counts too low": ("a\nb\n", unified("@@ -1 +1 @@\n-a\n+A\n-b\n+B\n"), "A\nB\n"),
    "counts too high": ("a\nb\n", unified("@@ -7,9 +7,9 @@\n-a\n+A\n"), "A\nb\n"),
    "no numbers": ("a\nb\n", unified("@@ ... @@\n a\n-b\n+B\n"), "a\nB\n"),
    "nearest to its number": (
        "x\na\nb\nc\nx\n",
        unified("@@ -4 +4 @@\n-x\n+y\n"),
        "x\na\nb\nc\ny\n",
    ),
    "lines like a header": ("-- a\n", unified("@@ -1 +1 @@\n--- a\n+++ b\n"), "++ b\n"),
}

# patch, what the model is told; the files are f, which holds TWINS, and g
REFUSED = {
    "twice": (update("-    return 1\n+x\n"), "2 matches (see lines 2 and 5)"),
    "absent": (update(" def g():\n-    return 2\n"), "nearest text, from line 3:\n\ndef g():"),
    "no such anchor": (update("@@ def h\n-    return 1\n"), "no line starts so"),
    "only before its anchor": (update("@@ def g\n-def f():\n"), "does not match"),
    "overlap": (update("@@\n-def f():\n@@\n-def f():\n"), "overlap"),
    "cut short": ("*** Begin Patch\n*** Update File: g\n-g\n+h", "cut short"),
    "unsigned line": (update("-def f():\ndef h():\n+x\n"), "line 4 of the patch"),
    "unsigned line, unified": (unified("@@ -1,3 +1,3 @@\n-def f():\nx\n+y\n"), "line 5 of the"),
    "unknown verb": (update("-def f():\n*** Rename File: g\n"), "line 4 of the patch"),
    "second file fails": (update("-def f():\n*** Update File: g\n-x\n"), "g: hunk 1"),
    "missing file": (envelope("*** Delete File: g\n*** Delete File: h\n"), "no such file"),
    "added over another": (envelope("*** Add File: g\n+x\n"), "already exists"),
    "moved over another": (update("*** Move to: g\n"), "already exists"),
    "moved outside": (update("*** Move to: ../f\n"), "outside the workspace"),
    "deletes more": ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-def f():\n", "holds more"),
    "no change": (update(" def f():\n"), "changes nothing"),
    "prose": ("Here is the patch.", "names no file"),
    "binary": ("diff --git a/g b/g\nBinary files a/g and b/g differ\n", "binary"),
    "link": ("diff --git a/h b/h\nnew file mode 120000\n", "link"),
}


@pytest.mark.parametrize("case", APPLIED)
async def test_a_patch_as_models_write_it_is_applied(use, project, case):
    before, patch, after = APPLIED[case]
    fill(project, {"f": before})
    result = await use("apply_patch", patch=patch)
    assert tree(project) == {"f": after.encode()}, result.text


@pytest.mark.parametrize("case", REFUSED)
async def test_a_refused_patch_says_why_and_changes_nothing(use, project, case):
    patch, words = REFUSED[case]
    fill(project, {"f": TWINS, "g": "g\n"})
    result = await use("apply_patch", patch=patch)
    assert result.is_error and words in result.text
    assert tree(project) == {"f": TWINS.encode(), "g": b"g\n"}


async def test_files_are_added_moved_and_deleted(use, project):
    fill(project, {"run": "a\n", "old": "x"})
    (project / "run").chmod(0o750)
    body = "*** Update File: run\n*** Move to: bin/run\n-a\n+b\n*** Delete File: old\n"
    result = await use("apply_patch", patch=envelope(f"{body}*** Add File: new\n+c\n+\n+d\n"))
    assert result.text == "Moved run to bin/run.\nDeleted old.\nCreated new."
    assert tree(project) == {"bin/run": b"b\n", "new": b"c\n\nd\n"}
    assert (project / "bin/run").stat().st_mode & 0o777 == 0o750


async def test_deleting_a_link_does_not_delete_its_target(use, project):
    fill(project, {"f": "a"})
    (project / "link").symlink_to("f")
    assert "is a link" in (await use("apply_patch", patch="*** Delete File: link")).text
    assert (project / "f").exists()


async def test_a_write_that_fails_midway_takes_back_those_before_it(use, project):
    fill(project, {"shrinks": "a\n" + "x" * 5000 + "\n", "goes": "y" * 5000, "linked": "a\n"})
    (project / "twin").hardlink_to(project / "linked")
    before = tree(project)
    patch = envelope(
        f"*** Update File: shrinks\n-{'x' * 5000}\n*** Delete File: goes\n"
        "*** Update File: linked\n-a\n+b\n*** Add File: new/deep/small\n+a\n"
        f"*** Add File: other/large\n+{'z' * 5000}\n"
    )
    with files_limited_to(1000):
        result = await use("apply_patch", patch=patch)
    assert "cannot write large" in result.text and tree(project) == before


NAMES = ["a.py", "b/a", "a/b c.txt", 'q"uote', "größe.txt", "deep/er/x", "-dash"]
LINES = ["", "x", "x", "-- a", "++ b", "@@", "\\ c", " y ", "\ttab", "é", "*** End Patch"]


def shuffled_files(rng, files):
    """Some as they were, and some changed, new, gone, or under another name."""
    result = {}
    for name in NAMES:
        ending, lines = files.get(rng.choice([name] * 4 + NAMES), (rng.choice(["\n", "\r\n"]), []))
        ending, lines = files.get(name, (ending,))[0], list(lines)
        for _ in range(rng.choice([0, 1, 5])):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 9))
        if rng.random() < 0.7:
            result[name] = ending, lines
    return result


def lay_out(root, rng, files):
    for path in root.iterdir():
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, (ending, lines) in files.items():
        fill(
            root,
            {
                name: ending.join([name, *lines])
                + (ending if rng.random() < 0.7 or not lines or not lines[-1] else "")
            },
        )
        (root / name).chmod(rng.choice([0o644, 0o644, 0o755]))


def snapshot(root):
    files = {name: data for name, data in tree(root).items() if data is not None}
    return {name: (data, (root / name).stat().st_mode) for name, data in files.items()}


@needs("git")
@pytest.mark.parametrize(
    "flags", ["-U3", "-U0", "-U1 --no-prefix", "-M20% -C --find-copies-harder"]
)
async def test_what_git_diff_prints_leads_to_the_same_tree(use, project, flags):
    for seed in range(8):
        rng = random.Random(seed)
        files = shuffled_files(rng, shuffled_files(rng, {}))
        lay_out(project, rng, files)
        commit_all(project)
        lay_out(project, rng, shuffled_files(rng, files))
        expected = snapshot(project)
        git(project, "add", "-A")
        patch = git(project, "diff", "--cached", *flags.split())
        git(project, "reset", "-q", "--hard")
        for name in snapshot(project):
            await use("read", path=name)
        result = await use("apply_patch", patch=patch)
        assert snapshot(project) == expected, f"{result.text}\n{patch}"


@needs("diff")
async def test_what_diff_prints_of_two_folders_is_applied(use, project, tmp_path):
    fill(project, {"sub/f": "a\nb\n"})
    fill(tmp_path / "newer", {"sub/f": "a\nc", "g": "new\n"})
    done = subprocess.run(["diff", "-ruN", "project", "newer"], cwd=tmp_path, capture_output=True)
    await use("apply_patch", patch=done.stdout.decode())
    assert tree(project) == tree(tmp_path / "newer")
