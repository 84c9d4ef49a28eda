"""Replies as small models write them."""

import pytest

from hi.agent.lean.attachments import Attachment
from hi.agent.lean.replies import new_versions
from hi.agent.lean.versions import UnusableReply
from hi.llm.messages import Message, Reply, Role, Text, Usage
from tests.agent.helpers import BROKEN, FIXED, TEST, fenced

USE = fenced("from calc import add\nprint(add(1, 2))\n")


def read(text, files=None, task="fix it", is_cut=False, failure=""):
    editable = [
        Attachment(name, None if old is None else old.encode(), is_editable=True)
        for name, old in (files or {"calc.py": BROKEN}).items()
    ]
    reply = Reply(Message(Role.ASSISTANT, (Text(text),)), Usage(), is_cut)
    return new_versions(
        reply, [*editable, Attachment("test_calc.py", TEST.encode())], task, failure
    )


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


def test_an_import_may_go_only_if_it_is_blamed_or_its_last_use_goes():
    files = {"calc.py": f"import maths\n{BROKEN}"}
    assert read(fenced(FIXED), files, failure="No module named 'maths'") == {"calc.py": FIXED}
    assert read(fenced(FIXED), files) == {"calc.py": f"import maths\n{FIXED}"}
    files = {"calc.py": "import operator\ndef add(a, b):\n    return operator.sub(a, b)\n"}
    assert read(fenced(FIXED), files) == {"calc.py": FIXED}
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


@pytest.mark.parametrize(
    "rest",
    [
        "#!/usr/bin/env python3\n# Copyright Acme\n\n",
        '"""Sums."""\n',
        "LOW, HIGH = 0, 9\n",
        "try:\n    import ujson\nexcept ImportError:\n    ujson = None\n",
        "for name in NAMES:\n    register(name)\n",
        'TABLE["k"] = 1\n',
        "with lock:\n    setup()\n",
    ],
)
def test_whatever_else_the_module_holds_survives_a_lone_function(rest):
    assert read(fenced(FIXED), {"calc.py": rest + BROKEN}) == {"calc.py": rest + FIXED}


def test_a_whole_module_may_change_any_statement():
    old = f"{BROKEN}for i in range(3):\n    print(i)\nif i > 2:\n    print('end')\n"
    new = old.replace("3", "4").replace("> 2", "== 3")
    assert read(fenced(new), {"calc.py": old}) == {"calc.py": new}


def test_a_new_function_under_a_comment_about_testing_is_kept():
    new = f"{FIXED}\n\n# Test whether n is even\ndef is_even(n):\n    return n % 2 == 0\n"
    assert read(fenced(new), task="fix add and add is_even") == {"calc.py": new}


SAVE = "def save(path, x):\n    path.write_text(x)\n"
CLASS = "class {}:\n    size = 1\n\n    def __init__(self):\n        self.x = 1\n"
SCRIPT = "class A {\n  one() {\n    return 1;\n  }\n  two(a) {\n    return a;\n  }\n}\n"
EXPORT = "module.exports = { A };\n"
TWO_IFS = f"if WINDOWS:\n    A = 1\n{BROKEN}if LINUX:\n    A = 2\n"
LOSSY = {
    "a hollow function": ("a.py", BROKEN + SAVE, FIXED + "def save(path, x):\n    pass\n"),
    "an elided body": ("a.py", BROKEN + SAVE, FIXED + SAVE.replace(":\n", ":\n    # ...\n")),
    "a hollow class": (
        "a.py",
        CLASS.format("A") + CLASS.format("B"),
        CLASS.format("A") + "class B: ...\n",
    ),
    "a lost attribute": ("a.py", CLASS.format("A"), CLASS.format("A").replace("size = 1", "")),
    "a method on its own": ("a.py", CLASS.format("A"), "def __init__(self):\n    self.x = 2\n"),
    "one of two ifs": ("a.py", TWO_IFS, f"if WINDOWS:\n    A = 3\n{FIXED}"),
    "a shared line": ("a.py", f"A = 1; B = 2\n{BROKEN}", f"A = 5\n{FIXED}"),
    "a name set twice": ("a.py", f"A = 1\nA = A * 2\n{BROKEN}", f"A = 5\n{FIXED}"),
    "a lost method": ("a.js", SCRIPT, SCRIPT.replace("two(a)", "three(a)")),
    "a lost export": ("a.js", SCRIPT + EXPORT, SCRIPT.replace("1", "2")),
    "an elided line": ("a.js", SCRIPT, SCRIPT.replace("return a;", "// rest unchanged")),
    "one line of many": ("a.yaml", "a: 1\nb: 2\nc: 3\nd: 4\n", "a: 9\n"),
}


@pytest.mark.parametrize("case", LOSSY)
def test_a_version_that_would_lose_code_is_refused(case):
    name, old, new = LOSSY[case]
    with pytest.raises(UnusableReply, match="leaves out"):
        read(fenced(new, ""), {name: old}, task="replace 1 with 9")


@pytest.mark.parametrize(
    ("old", "changed"),
    [
        ("def same(a, b):\n    assert a == b\n", ("a == b", "True")),
        (
            'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n    return a - b\n',
            ("3", "-1"),
        ),
    ],
)
def test_assertions_and_doctests_outside_the_tests_stay_too(old, changed):
    with pytest.raises(UnusableReply, match="changes an assertion"):
        read(fenced(old.replace(*changed)), {"helpers.py": old})


def test_rust_code_after_a_test_attribute_can_change():
    old = "#[cfg(test)]\nuse std::fmt;\n\nfn f() -> u8 {\n    0\n}\n"
    test = "#[test]\nfn one() { assert_eq!(f(), 1) }\n"
    new = old.replace("0", "1")
    assert read(fenced(test + new, "rust"), {"a.rs": test + old}) == {"a.rs": f"{new}\n{test}"}
