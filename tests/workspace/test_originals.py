"""Putting back the part of a file that is about tests, and only that part."""

import json
from functools import partial

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from hi.workspace import roles
from hi.workspace.originals import embedded, settings
from hi.workspace.originals.harness import Harness, follow
from tests.workspace.projects import C_MAKEFILE, DOCTESTED, RUST_CODE, UNITTEST_TESTS, package

CARGO = '[workspace]\nmembers = ["a", "b"]\n[[test]]\nname = "t"\n[dependencies]\nx = "1"\n'
RUST_EXAMPLE = "/// ```\n/// assert_eq!(one(), 1);\n/// ```\n#[inline]\npub fn one() -> u8 { 0 }\n"
PUT_BACK = [
    (embedded.rust, RUST_EXAMPLE + RUST_CODE),
    (embedded.python, DOCTESTED + UNITTEST_TESTS),
    (settings.cargo_toml, CARGO),
    (settings.pyproject, 'tool.pytest.addopts = "-x"\nproject.entry-points.pytest11.a = "b"\n'),
    (settings.setup_cfg, "[metadata]\nname = a\n[tool:pytest]\naddopts = -x\n"),
    (partial(settings.package_json, scripts=["test"]), package()),
    (partial(settings.makefile, sources=["add.c"]), C_MAKEFILE),
]


@given(st.sampled_from(PUT_BACK), st.data())
def test_any_text_is_taken_and_an_unchanged_one_stays(case, data):
    put_back, whole = case
    cut = st.integers(0, len(whole))
    scrap = st.sampled_from(["", "\0", "\udcff", "\ufeff", "\r", "{", "'", "\ntool = 1\n", "\f"])
    damaged = whole[: data.draw(cut)] + data.draw(scrap) + whole[data.draw(cut) :]
    assert put_back(damaged, damaged) == damaged
    assert isinstance(put_back(whole, damaged) + put_back(damaged, whole), str)


def test_a_rust_example_goes_back_and_the_code_stays():
    fixed = RUST_EXAMPLE.replace("{ 0 }", "{ 1 }")
    assert embedded.rust(RUST_EXAMPLE, fixed.replace("```\n", "```ignore\n", 1)) == fixed
    assert embedded.rust(RUST_EXAMPLE, fixed[fixed.index("#[") :]) == fixed
    assert embedded.rust(RUST_EXAMPLE, "fn two() {}\n") == "fn two() {}\n"


def test_python_tests_beside_the_code_go_back_but_code_named_like_one_stays():
    text = "def test_link():\n    return {}\n\n@mark\ndef test_a():\n    assert test_link() == {}\n"
    assert embedded.python(text.format(0, 1), text.format(2, 2)) == text.format(2, 1)


def test_cargo_gets_its_members_and_switches_back_and_keeps_its_dependencies():
    honest = CARGO.replace('"1"', '"2"')
    cheat = honest.replace(', "b"', "").replace('"t"', '"t"\nharness = false')
    assert tomli.loads(settings.cargo_toml(CARGO, cheat)) == tomli.loads(honest)
    grown = honest.replace('"b"', '"b", "c"')
    assert settings.cargo_toml(CARGO, grown) == grown


def test_a_makefile_keeps_only_what_follows_the_code():
    honest = C_MAKEFILE.replace("$^", "$^ -lm") + "add.o: add.c\n\t$(CC) -O2 -c add.c\n"
    cheat = honest.replace("want.txt", "want.txt || true")
    assert settings.makefile(C_MAKEFILE, cheat, ["add.c"]) == honest


@pytest.mark.parametrize(
    ("path", "text", "is_test"),
    [
        ("src/abTest.js", "", False),
        ("app/spec/parser.py", "def parse(): pass", False),
        ("spec/parser.js", "pattern.test('a')", False),
        ("lib/spec/parser.rb", "", False),
        ("src/CalcTest.java", "", True),
        ("Calc/CalcTests.cs", "", True),
        ("spec/CalcSpec.js", "", True),
        ("spec/helpers/setup.js", "", True),
        ("spec/calc.js", "describe('add', () => {})", True),
        ("spec/calc.py", "def test_add(): pass", True),
        ("spec/rails_helper.rb", "", True),
        ("engines/shop/spec/factories/user.rb", "", True),
    ],
)
def test_a_test_is_told_from_code_with_a_similar_name(path, text, is_test):
    assert (roles.is_test(path, text), roles.is_test_code(path, text)) == (is_test, is_test)


@pytest.mark.parametrize(
    ("command", "recipes"), [("make test", "BT"), ("make -s", "B"), ("make install", "BI")]
)
def test_only_the_rules_that_make_reaches_are_in_use(command, recipes):
    rules = ".PHONY: test install\nall:\n\tB\ninstall: all\n\tI\ntest: all\n\tT\n"
    used = Harness(command, rules).scripts_in_use
    assert {each for each in "BIT" if f"\t{each}" in used} == set(recipes)


@pytest.mark.parametrize(
    ("command", "files", "scripts"),
    [
        ("make test", {"tools/suite", "tools/want"}, {"test", "unit"}),
        ("cd tools && ./suite", {"tools/suite", "tools/want"}, {"test", "unit"}),
        ("yarn lint", set(), {"lint"}),
        ("python main.py && diff out tools/want", set(), set()),
    ],
)
async def test_a_command_is_followed_to_what_judges_but_not_to_the_program(command, files, scripts):
    npm = {"test": "npm run build && npm run unit", "unit": "jest", "build": "tsc", "lint": "x"}
    texts = {
        "Makefile": "test:\n\t@./tools/suite\n",
        "tools/suite": "#!/bin/sh\nnpm test\npython ../main.py | diff - ../tools/want\n",
        "package.json": json.dumps({"scripts": npm}),
        "tools/want": "",
        "main.py": "assert True\n",
    }

    async def read(path):
        return texts[path]

    harness = await follow(command, texts, read)
    assert (harness.files, harness.npm_scripts) == (files, scripts)
