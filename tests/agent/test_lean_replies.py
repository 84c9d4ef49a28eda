"""Replies as small models write them."""

import pytest

from hi.agent.lean.attachments import Attachment
from hi.agent.lean.replies import UnusableReply, new_versions
from hi.llm.messages import Message, Reply, Role, Text, Usage
from tests.agent.helpers import BROKEN, FIXED, TEST, fenced

USE = fenced("from calc import add\nprint(add(1, 2))\n")


def read(text, files=None, task="fix it", is_cut=False):
    editable = [
        Attachment(name, None if old is None else old.encode(), is_editable=True)
        for name, old in (files or {"calc.py": BROKEN}).items()
    ]
    reply = Reply(Message(Role.ASSISTANT, (Text(text),)), Usage(), is_cut)
    return new_versions(reply, [*editable, Attachment("test_calc.py", TEST.encode())], task)


USABLE = {
    "a fence": fenced(FIXED),
    "a bare fence": fenced(FIXED, ""),
    "tildes": f"~~~py\n{FIXED}~~~",
    "no fence": FIXED,
    "crlf": fenced(FIXED).replace("\n", "\r\n"),
    "name on the fence": fenced(FIXED, "python title=calc.py"),
    "name above": f"**calc.py**:\n{fenced(FIXED)}",
    "name in a comment": fenced(f"# calc.py\n\n{FIXED}"),
    "the wrong name above": f"test_calc.py:\n{fenced(FIXED)}",
    "prose": f"The test in test_calc.py fails. Here:\n\n{fenced(FIXED)}\nNow `add` adds.",
    "prose on the fence's line": f"Sure! {fenced(FIXED)}",
    "fence on the last line of code": f"```python\n{FIXED.rstrip()}```",
    "in a list": "1. Change it:\n   ```python\n   def add(a, b):\n       return a + b\n   ```\n",
    "the tests after": fenced(FIXED) + fenced(TEST),
    "weakened tests before": f"test_calc.py\n{fenced(TEST.replace('5', '-1'))}{fenced(FIXED)}",
    "the tests in the same fence": fenced(f"{FIXED}\n\n{TEST}"),
    "an example after": fenced(FIXED) + "Use it so:\n" + USE,
    "a command after": fenced(FIXED) + fenced("pytest\n", "bash"),
    "the old version first": fenced(BROKEN) + "should be\n" + fenced(FIXED),
    "the old version last": fenced(FIXED) + "and not\n" + fenced(BROKEN),
    "settings too": fenced(FIXED) + "conftest.py\n" + fenced("def pytest_configure(): pass\n"),
}


@pytest.mark.parametrize("case", USABLE)
def test_the_new_file_is_found_and_nothing_else(case):
    assert read(USABLE[case]) == {"calc.py": FIXED}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("Change the minus to a plus.", "no code"),
        (fenced(TEST.replace("5", "-1")), "no code"),
        (USE, "no code"),
        (fenced(""), "no code"),
        (f"```python\n{FIXED}", "not closed"),
        (fenced(BROKEN), "as it is"),
        (fenced("def add(a, b):\nreturn a + b\n"), "not valid Python"),
    ],
)
def test_a_reply_with_no_new_file_is_refused(text, why):
    with pytest.raises(UnusableReply, match=why):
        read(text)


def test_a_reply_that_was_cut_off_is_refused_even_if_it_looks_whole():
    with pytest.raises(UnusableReply, match="cut off"):
        read(fenced(FIXED), is_cut=True)


@pytest.mark.parametrize("ending", ["", "\n\n\n", "  \n"])
def test_a_file_ends_as_it_did(ending):
    versions = read(fenced(FIXED), {"calc.py": BROKEN.rstrip() + ending})
    assert versions == {"calc.py": FIXED.rstrip() + ending}


def test_fences_inside_a_file_are_kept():
    code = 'def add(a, b):\n    """\n    ```\n    add(1, 2)\n    ```\n    """\n    return a + b\n'
    assert read(fenced(code)) == {"calc.py": code}
    old, new = (f"# Title\n```sh\nmake{end}\n```\nThe end.\n" for end in ("", " all"))
    for reply in (fenced(new, "markdown"), f"````\n{new}````"):
        assert read(reply, {"README.md": old}) == {"README.md": new}


def test_a_file_that_a_bare_inner_fence_would_cut_short_is_refused():
    old = "A long introduction, most of the file.\n```\nmake\n```\nEnd.\n"
    with pytest.raises(UnusableReply, match="leaves out"):
        read(fenced(old.replace("long", "good"), ""), {"README.md": old})


def test_a_lone_python_function_is_put_in_its_place():
    old = (
        '"""Sums."""\nLIMIT = 3\n\n\n'
        "@cache\ndef add(a, b):\n    return 0\n\n\ndef keep():\n    pass\n"
    )
    part = "import math\ndef helper(): ...\ndef add(a, b):\n    return math.fsum([a, b])\n"
    assert read(fenced(f"{part}# ... the rest is unchanged\n"), {"calc.py": old})["calc.py"] == (
        '"""Sums."""\nimport math\nLIMIT = 3\n\n\ndef helper(): ...\n\n\n'
        "@cache\ndef add(a, b):\n    return math.fsum([a, b])\n\n\ndef keep():\n    pass\n"
    )


def test_a_new_function_sent_alone_is_added():
    new = "def double(a):\n    return 2 * a\n"
    assert read(fenced(new), task="add double to calc.py") == {"calc.py": f"{BROKEN}\n\n{new}"}


def test_python_that_omits_the_modules_own_statements_does_not_lose_them():
    head, tail = "import os\nLIMIT = 3\n", "if __name__ == '__main__':\n    print(add(1, 2))\n"
    versions = read(fenced(FIXED), {"calc.py": head + BROKEN + tail})
    assert versions == {"calc.py": head + FIXED + tail}


def test_an_import_may_go_only_if_nothing_uses_it():
    assert read(fenced(FIXED), {"calc.py": f"import maths\n{BROKEN}"}) == {"calc.py": FIXED}
    using = FIXED.replace("a + b", "math.fsum([a, b])")
    versions = read(fenced(using), {"calc.py": f"import math\n{BROKEN}"})
    assert versions == {"calc.py": f"import math\n{using}"}


def test_an_example_inside_the_fence_is_not_added_to_the_module():
    assert read(fenced(f"{FIXED}\n# Example usage:\nprint(add(1, 2))\n")) == {"calc.py": FIXED}


def test_a_version_that_drops_a_function_is_refused_unless_the_task_asks_for_it():
    kept = "export function add(a, b) {\n  return a + b;\n}\n"
    files = {"calc.js": kept + "export const spare = () => 1;\n"}
    with pytest.raises(UnusableReply, match="leaves out"):
        read(fenced(kept, "js"), files)
    assert read(fenced(kept, "js"), files, task="remove spare from calc.js") == {"calc.js": kept}


def test_the_tests_inside_a_rust_file_stay_as_they_were():
    tests = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn one() { assert_eq!(f(), 1) }\n}\n"
    files = {"src/lib.rs": f"fn f() -> u8 {{ 0 }}\n\n{tests}"}
    for sent in ("", tests.replace("1", "2")):
        versions = read(fenced(f"fn f() -> u8 {{ 2 }}\n{sent}", "rust"), files)
        assert versions == {"src/lib.rs": f"fn f() -> u8 {{ 2 }}\n\n{tests}"}


def test_unnamed_blocks_find_their_own_files():
    other = "def name():\n    return 'old'\n"
    reply = fenced(other.replace("old", "new")) + fenced(FIXED)
    versions = read(reply, {"calc.py": BROKEN, "other.py": other})
    assert versions == {"calc.py": FIXED, "other.py": other.replace("old", "new")}


def test_a_new_file_is_the_first_block_that_is_not_a_command():
    reply = fenced("pip install x\n", "bash") + fenced("print(1)\n") + fenced("1\n", "")
    assert read(reply, {"one.py": None}) == {"one.py": "print(1)\n"}
