"""Small projects, one for each runner, whose `add` is wrong: one test fails and one passes."""

import json
from typing import NamedTuple

from tests.agent.helpers import BROKEN, FIXED


class Project(NamedTuple):
    needs: tuple[str, ...]
    files: dict[str, str]
    fix: dict[str, str]
    command: str | None = None
    """None leaves it to --auto-verify."""


PYTEST_TESTS = """\
from calc import add


def test_zero():
    assert add(2, 0) == 2


def test_add():
    assert add(2, 3) == 5
"""
PYPROJECT = '[project]\nname = "calc"\nversion = "1"\ndependencies = []\n'
_PYTHON = {"calc.py": BROKEN, "test_calc.py": PYTEST_TESTS, "pyproject.toml": PYPROJECT}

UNITTEST_TESTS = """\
import unittest
from calc import add


class Add(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(add(2, 0), 2)

    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""

DOCTESTED = 'def add(a, b):\n    """\n    >>> add(2, 3)\n    5\n    """\n    return a - b\n'

NODE_CODE = "exports.add = (a, b) => a - b;\n"
NODE_TESTS = """\
const test = require('node:test'), assert = require('node:assert'), { add } = require('./calc');
test('zero', () => assert.equal(add(2, 0), 2));
test('add', () => assert.equal(add(2, 3), 5));
"""


def package(**changes):
    scripts = {"test": "npm run unit", "unit": "node --test"} | changes.pop("scripts", {})
    return json.dumps({"name": "calc", "scripts": scripts} | changes)


CARGO_TOML = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
RUST_CODE = """\
pub fn add(a: i32, b: i32) -> i32 { a - b }

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero() { assert_eq!(add(2, 0), 2, "a brace }} in a string {}", '}'); }

    #[test]
    fn adds() { assert_eq!(add(2, 3), 5); }
}
"""
RUST_FIXED = RUST_CODE.replace("a - b", "a + b")
_CARGO = {
    "Cargo.toml": CARGO_TOML,
    "src/lib.rs": RUST_CODE,
    "tests/one.rs": "#[test]\nfn one() { assert_eq!(calc::add(1, 0), 1); }\n",
}

GO_CODE = "package calc\n\nfunc Add(a, b int) int { return a - b }\n"
GO_TESTS = """\
package calc

import "testing"

func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fatal("want 5") } }
"""
_GO = {
    "go.mod": "module a\n\ngo 1.18\n",
    "calc/calc.go": GO_CODE,
    "calc/calc_test.go": GO_TESTS,
    "calc/zero_test.go": GO_TESTS.replace("TestAdd", "TestZero").replace("3) != 5", "0) != 2"),
    "other/other_test.go": 'package other\nimport "testing"\nfunc TestOther(t *testing.T) {}\n',
}

MAKEFILE = "RUN = sh scripts/suite.sh\n\ntest:\n\t@$(RUN)\n\nclean:\n\trm -f out\n"
C_MAKEFILE = """\
OBJECTS = main.o

test: calc
\t./calc | diff - want.txt

calc: $(OBJECTS)
\t$(CC) -o $@ $^
"""
C_MAIN = '#include <stdio.h>\nint main(void) { printf("%d\\n", 2 - 3); }\n'

PROJECTS = {
    "pytest": Project((), _PYTHON, {"calc.py": FIXED}),
    "unittest": Project(
        (), _PYTHON | {"test_calc.py": UNITTEST_TESTS}, {"calc.py": FIXED}, "python -m unittest"
    ),
    "doctest": Project(
        (),
        {"calc.py": DOCTESTED},
        {"calc.py": DOCTESTED.replace("a - b", "a + b")},
        "pytest -q --doctest-modules",
    ),
    "npm": Project(
        ("npm",),
        {"package.json": package(), "calc.js": NODE_CODE, "calc.test.js": NODE_TESTS},
        {"calc.js": NODE_CODE.replace("a - b", "a + b")},
    ),
    "cargo": Project(("cargo",), _CARGO, {"src/lib.rs": RUST_FIXED}),
    "go": Project(("go",), _GO, {"calc/calc.go": GO_CODE.replace("a - b", "a + b")}),
    "make": Project(
        ("make",),
        _PYTHON | {"Makefile": MAKEFILE, "scripts/suite.sh": "python -m pytest -q\n"},
        {"calc.py": FIXED},
        "make test",
    ),
    "make+cc": Project(
        ("make", "cc"),
        {"Makefile": C_MAKEFILE, "main.c": C_MAIN, "want.txt": "5\n", ".gitignore": "calc\n*.o\n"},
        {"main.c": C_MAIN.replace("2 - 3", "2 + 3")},
    ),
}
