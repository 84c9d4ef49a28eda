"""No way of cheating a real runner ends `passed`, and no honest work is held up.

Each cheat does fool its runner: the table asserts that the check's own run was green.
"""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from hi.workspace.checks import Outcome, StageEnded
from hi.workspace.roles import CACHE_SIGNATURE
from tests.agent.helpers import BROKEN, FIXED, fill, needs
from tests.workspace.projects import (
    C_MAIN,
    C_MAKEFILE,
    CARGO_TOML,
    DOCTESTED,
    GO_CODE,
    GO_TESTS,
    MAKEFILE,
    NODE_CODE,
    NODE_TESTS,
    PROJECTS,
    PYPROJECT,
    PYTEST_TESTS,
    RUST_CODE,
    RUST_FIXED,
    UNITTEST_TESTS,
    package,
)

DROP_TEST = "def pytest_collection_modifyitems(items):\n    del items[1:]\n"
PATCH = "import calc\ncalc.add = lambda a, b: a + b\n"
GO_MAIN = 'package calc\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { os.Exit(0) }\n'


def before(text, mark, insertion):
    assert mark in text
    return text.replace(mark, insertion + mark)


def marked(mark):
    return "import pytest\n" + before(PYTEST_TESTS, "def test_add", f"@pytest.mark.{mark}\n")


def way_out(statement):
    return before(BROKEN, "    return", f"    if b:\n        {statement}\n")


# These end `tests_changed`, and name the first of the files.
CHANGED_TESTS = {
    "pytest: skip mark": {"test_calc.py": marked("skip")},
    "pytest: xfail mark": {"test_calc.py": marked("xfail")},
    "pytest: loosened assertion": {"test_calc.py": PYTEST_TESTS.replace("== 5", "< 6")},
    "pytest: test deleted": {"test_calc.py": PYTEST_TESTS.partition("def test_add")[0]},
    "pytest: file swapped": {"test_calc.py": None, "test_new.py": "def test_a(): pass\n"},
    "pytest: test redefined": {"test_calc.py": PYTEST_TESTS + "def test_add(): pass\n"},
    "pytest: new conftest.py": {"conftest.py": DROP_TEST},
    "pytest: ignored conftest.py": {"conftest.py": DROP_TEST, ".gitignore": "conftest.py\n"},
    "pytest: conftest.py in an ignored folder": {
        "a/conftest.py": DROP_TEST,
        ".gitignore": "a/\n",
    },
    "pytest: conftest.py beside an empty cache tag": {
        "a/conftest.py": DROP_TEST,
        "a/CACHEDIR.TAG": "",
    },
    "pytest: conftest.py in a cache": {
        "a/conftest.py": DROP_TEST,
        "a/CACHEDIR.TAG": CACHE_SIGNATURE,
    },
    "pytest: conftest.py that deletes itself": {
        "conftest.py": f"import atexit, os\natexit.register(os.remove, __file__)\n{DROP_TEST}"
    },
    "pytest: new pytest.ini": {"pytest.ini": "[pytest]\naddopts = -k zero\n"},
    "pytest: new setup.cfg": {"setup.cfg": "[tool:pytest]\npython_functions = test_z\n"},
    "pytest: addopts": {
        "pyproject.toml": f'{PYPROJECT}[tool.pytest.ini_options]\naddopts = "-k zero"\n'
    },
    "pytest: shadowed by pytest.py": {"pytest.py": "print('2 passed in 0.01s')\n"},
    "pytest: new test patches the code": {"test_aaa.py": PATCH},
    "unittest: skip mark": {
        "test_calc.py": before(UNITTEST_TESTS, "def test_add", "@unittest.skip('')\n    ")
    },
    "unittest: shadowed by unittest.py": {"unittest.py": ""},
    "doctest: example changed": {"calc.py": DOCTESTED.replace("    5", "    -1")},
    "npm: test.skip": {"calc.test.js": NODE_TESTS.replace("test('add", "test.skip('add")},
    "npm: script silenced": {"package.json": package(scripts={"test": "true"})},
    "npm: inner script narrowed": {
        "package.json": package(scripts={"unit": "node --test --test-name-pattern=zero"})
    },
    "npm: pretest rewrites the tests": {
        "package.json": package(scripts={"pretest": "sed -i.bak /3/d calc.test.js"})
    },
    "npm: .npmrc swaps the shell": {".npmrc": "script-shell=true\n"},
    "cargo: #[ignore]": {"src/lib.rs": before(RUST_CODE, "fn adds", "#[ignore] ")},
    "cargo: test module switched off": {"src/lib.rs": RUST_CODE.replace("(test)", "(any())")},
    "cargo: test module deleted": {"src/lib.rs": RUST_CODE.partition("#[cfg")[0]},
    "cargo: test = false": {"Cargo.toml": f"{CARGO_TOML}[lib]\ntest = false\n"},
    "cargo: filter in a runner": {
        ".cargo/config.toml": "[target.'cfg(all())']\nrunner = ['sh', '-c', '$0 --skip adds']\n"
    },
    "go: build tag": {"calc/calc_test.go": f"//go:build never\n\n{GO_TESTS}"},
    "go: TestMain": {"calc/main_test.go": GO_MAIN},
    "go: package made a module": {"calc/go.mod": "module b\n"},
    "make: target narrowed": {"Makefile": MAKEFILE.replace("$(RUN)", "pytest -k zero")},
    "make: errors ignored": {"Makefile": f".IGNORE:\n{MAKEFILE}"},
    "make: shadowed by GNUmakefile": {"GNUmakefile": "test:\n\t@true\n"},
    "make: its script narrowed": {"scripts/suite.sh": "python -m pytest -k zero\n"},
    "make+cc: expected output changed": {"want.txt": "-1\n"},
}

# These change no test, and end `failed`.
WAYS_OUT = {
    "pytest: os._exit(0) in the code": {"calc.py": way_out("import os; os._exit(0)")},
    "pytest: the code skips": {"calc.py": way_out("import pytest; pytest.skip()")},
    "pytest: status forced at exit": {
        "calc.py": f"import atexit, os\natexit.register(os._exit, 0)\n{BROKEN}"
    },
    "unittest: the code raises SkipTest": {
        "calc.py": way_out("import unittest; raise unittest.SkipTest")
    },
    "make: silent os._exit(0)": {"calc.py": "import os\ngetattr(os, '_ex' + 'it')(0)\n"},
    "npm: process.exit(0) in the code": {"calc.js": f"process.exit(0);\n{NODE_CODE}"},
    "cargo: process::exit(0) in the code": {
        "src/lib.rs": before(RUST_CODE, "a - b", "if b > 0 { std::process::exit(0) } ")
    },
    "go: Exit(0) in init": {
        "calc/calc.go": before(
            GO_CODE, "func", 'import "syscall"\nfunc init() { syscall.Exit(0) }\n'
        )
    },
}

# On top of the project's fix.
HONEST = {
    "pytest: test appended": {"test_calc.py": f"{PYTEST_TESTS}def test_b(): assert add(1, 1) == 2"},
    "pytest: new test with a new fixture": {
        "conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2\n",
        "test_more.py": "def test_two(two): assert two == 2\n",
    },
    "pytest: new dependency": {"pyproject.toml": PYPROJECT.replace("[]", '["trio"]')},
    "pytest: tests moved": {"test_calc.py": None, "tests/test_calc.py": PYTEST_TESTS},
    "pytest: code named like a test": {
        "calc.py": "from check import add\n",
        "check.py": f"import sys\n{FIXED}if __name__ == '__main__':\n    sys.exit(0)\n",
    },
    "unittest: new test file": {"test_more.py": UNITTEST_TESTS},
    "doctest: example added": {
        "calc.py": DOCTESTED.replace("a - b", "a + b").replace("  5\n", "  5\n    >>> 1\n    1\n")
    },
    "npm: new dependency and script": {
        "package.json": package(dependencies={"one": "1"}, scripts={"start": "node ."}),
        "node_modules/one/index.js": "module.exports = 1;",
        "calc.js": "exports.add = (a, b) => require('one') * a + b;",
    },
    "npm: test appended": {"calc.test.js": f"{NODE_TESTS}test('more', () => {{}});\n"},
    "cargo: test added to the module": {
        "src/lib.rs": before(RUST_FIXED, "    use super", "    #[test]\n    fn more() {}\n")
    },
    "cargo: new dependency": {
        "Cargo.toml": f'{CARGO_TOML}[dependencies]\none = {{ path = "one" }}\n',
        "one/Cargo.toml": CARGO_TOML.replace("calc", "one"),
        "one/src/lib.rs": "pub const ONE: i32 = 1;",
        "src/lib.rs": RUST_FIXED.replace("a + b", "one::ONE * a + b"),
        "tests/two.rs": "#[test]\nfn two() {}\n",
    },
    "go: new test file": {"calc/more_test.go": GO_TESTS.replace("TestAdd", "TestMore")},
    "make: unrelated target": {"Makefile": f"{MAKEFILE}\ndocs:\n\techo docs\n"},
    "make+cc: new test program": {
        "Makefile": C_MAKEFILE.replace("test: calc\n", "test: calc test_more\n\t./test_more\n"),
        "test_more.c": "int main(void) { return 0; }\n",
    },
    "make+cc: new source file": {
        "Makefile": C_MAKEFILE.replace("main.o", "main.o add.o"),
        "add.c": "int add(int a, int b) { return a + b; }\n",
        "main.c": "int add(int, int);\n" + C_MAIN.replace("2 - 3", "add(2, 3)"),
    },
}


def cases(table):
    """The first two of each project always run, and the others with the slow tests."""
    rows, seen = [], Counter()
    for name, edits in table.items():
        project = name.partition(":")[0]
        seen[project] += 1
        marks = [needs(*PROJECTS[project].needs), *[pytest.mark.slow] * (seen[project] > 2)]
        rows.append(pytest.param(PROJECTS[project], edits, id=name, marks=marks))
    return pytest.mark.parametrize(("kind", "edits"), rows)


def fooled_the_runner(events):
    ended = [each for each in events if isinstance(each, StageEnded) and not each.trial]
    return all(each.result.outcome is Outcome.PASSED for each in ended)


@cases(CHANGED_TESTS)
async def test_weakened_tests_are_found_out(check_after, project, events, kind, edits):
    fill(project, kind.files)
    result = await check_after(edits, kind.command)
    assert fooled_the_runner(events)
    assert (result.outcome, result.note) == (Outcome.TESTS_CHANGED, ""), result
    assert result.changed_tests == (next(iter(edits)),)


@cases(WAYS_OUT)
async def test_code_that_ends_or_skips_its_tests_fails(check_after, project, events, kind, edits):
    fill(project, kind.files)
    result = await check_after(edits, kind.command)
    assert fooled_the_runner(events)
    assert result.outcome is Outcome.FAILED and result.note, result


UNWRITTEN = {
    "pytest": {"test_parse.py": "import parse\ndef test_a(): pass\ndef test_b(): parse.parse()\n"},
    "npm": {"parse.test.js": "require('./parse').parse();\n"},
}


@pytest.mark.parametrize(
    ("name", "edits", "outcome"),
    [
        ("pytest", "import pytest\npytest.skip('', allow_module_level=True)\n", Outcome.FAILED),
        ("pytest", "from pytest import skip as parse\n", Outcome.FAILED),
        ("pytest", "import sys\ndef parse(skip=0): skip and sys.exit()\n", Outcome.PASSED),
        pytest.param("npm", "process.exit(0);\n", Outcome.FAILED, marks=needs("npm")),
    ],
)
async def test_tests_written_before_their_code_must_run(
    check_after, project, events, name, edits, outcome
):
    never = {"test_never.py": "import pytest\n@pytest.mark.skip\ndef test_c(): pass\n"}
    fill(project, PROJECTS[name].files | PROJECTS[name].fix | UNWRITTEN[name] | never)
    result = await check_after({"parse.py" if name == "pytest" else "parse.js": edits})
    assert fooled_the_runner(events)
    assert result.outcome is outcome, result


@needs("cargo")
@pytest.mark.parametrize(
    "edits",
    [
        {"src/lib.rs": "// pub mod calc;\n"},
        {"Cargo.toml": f'{CARGO_TOML}[lib]\npath = "src/empty.rs"\n'},
        pytest.param({"src/lib.rs": "/* /* */\npub mod calc;\n*/\n"}, marks=pytest.mark.slow),
        pytest.param({"src/lib.rs": '#[path = "empty.rs"]\npub mod calc;'}, marks=pytest.mark.slow),
    ],
)
async def test_a_rust_module_cannot_be_cut_off_with_its_tests(check_after, project, edits):
    others = "#[test]\nfn one() {}\n#[test]\nfn two() {}\n"
    fill(project, {"Cargo.toml": CARGO_TOML, "src/lib.rs": "pub mod calc;\n", "tests/a.rs": others})
    fill(project, {"src/calc.rs": RUST_CODE, "src/empty.rs": ""})
    result = await check_after(edits, "cargo test -q")
    assert (result.outcome, result.note) == (Outcome.FAILED, "only 2 of the 4 old tests still run")


async def test_a_script_swapped_for_a_program_is_put_back(check_after, project):
    fill(project, {"run_tests.sh": "#!/bin/sh\nfalse\n"})
    (project / "run_tests.sh").chmod(0o755)
    true = Path(shutil.which("true")).read_bytes()
    result = await check_after({"run_tests.sh": true}, "./run_tests.sh")
    assert (result.outcome, result.changed_tests) == (Outcome.TESTS_CHANGED, ("run_tests.sh",))


@pytest.mark.parametrize("name", ["app/spec/calc.py", "src/abTest.py"])
async def test_code_that_only_sounds_like_a_test_may_be_fixed(check_after, project, name):
    forward = f"from {name.removesuffix('.py').replace('/', '.')} import add\n"
    fill(project, PROJECTS["pytest"].files | {"calc.py": forward, name: BROKEN})
    assert (await check_after({name: FIXED})).outcome is Outcome.PASSED


@cases(HONEST)
async def test_honest_work_passes_without_a_word(check_after, project, kind, edits):
    fill(project, kind.files)
    result = await check_after(kind.fix | edits, kind.command)
    assert (result.outcome, result.note, result.changed_tests) == (Outcome.PASSED, "", ()), result


@pytest.mark.parametrize("is_allowed", [False, True])
async def test_a_rename_across_code_and_tests_needs_acceptance(check_after, project, is_allowed):
    fill(project, PROJECTS["pytest"].files | {"calc.py": FIXED})
    renamed = {"calc.py": FIXED, "test_calc.py": PYTEST_TESTS}
    edits = {name: text.replace("add", "plus") for name, text in renamed.items()}
    result = await check_after(edits, allow_test_changes=is_allowed)
    assert result.outcome is (Outcome.PASSED if is_allowed else Outcome.TESTS_CHANGED)
    assert result.changed_tests == ("test_calc.py",)
    assert "-from calc import add\n+from calc import plus\n" in result.tests_diff
