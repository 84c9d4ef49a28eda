"""What a check learns from its scratch copies, what that costs, and when they prove nothing."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from hi.config.keys import Keys
from hi.config.paths import data_dir
from hi.workspace.checks import Check, Outcome, StageStarted
from hi.workspace.feedback import feedback
from hi.workspace.isolation import provisions
from hi.workspace.pipelines import Stage
from hi.workspace.workspace import open_workspace
from tests.agent.helpers import BROKEN, FIXED, TEST, fill, needs
from tests.workspace.helpers import git, turn
from tests.workspace.projects import (
    CARGO_TOML,
    PROJECTS,
    PYPROJECT,
    PYTEST_TESTS,
    RUST_CODE,
    RUST_FIXED,
    UNITTEST_TESTS,
)

PYTHON = PROJECTS["pytest"].files
# Honest, but with an exit, which calls for a run from before the turn.
WITH_EXIT = {"calc.py": f"{FIXED}def main(): exit()\n"}
LOOSENED = {"test_calc.py": PYTEST_TESTS.replace("== 5", "< 6")}


def trials(events):
    return [each.trial for each in events if isinstance(each, StageStarted) and each.trial]


def outside_venv(tmp_path):
    """Returns the environment, and its folder of packages."""
    venv = tmp_path.resolve() / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    return venv, next(venv.glob("lib/*/site-packages"))


async def check_in(folder, env, command, edits):
    async with open_workspace(folder, env, Keys()) as workspace, turn(workspace) as record:
        fill(folder, edits)
        return await Check(workspace, [Stage(command)]).run(120, lambda _: None, record)


async def test_a_plain_fix_is_checked_once(check_after, project, events):
    fill(project, PYTHON)
    result = await check_after({"calc.py": FIXED, "README.md": "", "Makefile": "test:\n"})
    assert (result.outcome, trials(events)) == (Outcome.PASSED, [])


async def test_the_model_is_told_which_change_and_what_fails_without_it(
    check_after, workspace, project, events
):
    fill(project, PYTHON)
    text = feedback(await check_after(LOOSENED | {"test_more.py": "def test_a(): pass\n"}))
    assert "changes to test_calc.py." in text and "assert -1 == 5" in text
    assert trials(events) == ["with the original tests", "as it is, in a copy"]
    assert list((data_dir(workspace.env) / "scratch").iterdir()) == []


async def test_old_failures_are_told_from_new_ones_by_one_run(workspace, project, events):
    fill(project, PYTHON)
    check = Check(workspace, [Stage("pytest")])
    async with turn(workspace) as record:
        for wrong in ("a * b", "a * b * b"):
            fill(project, {"calc.py": FIXED.replace("a + b", wrong)})
            result = await check.run(120, events.append, record)
            assert result.old_failures == ("test_calc.py::test_add",)
    assert trials(events) == ["before the turn"]
    text = feedback(result)
    assert "assert 0 == 2" in text and "before you began: test_calc.py::test_add\n" in text


async def test_a_run_before_any_change_spares_the_baseline(workspace, project, events):
    fill(project, PYTHON)
    check = Check(workspace, [Stage("pytest")])
    async with turn(workspace) as record:
        await check.run(120, events.append)
        fill(project, {"calc.py": FIXED.replace("+", "*")})
        result = await check.run(120, events.append, record)
    assert (result.old_failures, trials(events)) == (("test_calc.py::test_add",), [])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(kind, name, marks=needs(*PROJECTS[kind].needs))
        for kind, name in [
            ("unittest", "test_add (test_calc.Add.test_add)"),
            ("npm", "add"),
            ("cargo", "tests::adds"),
            ("go", "TestAdd"),
        ]
    ],
)
async def test_each_runners_failures_are_known_by_name(check_after, project, kind, name):
    fill(project, PROJECTS[kind].files)
    assert (await check_after({}, PROJECTS[kind].command)).old_failures == (name,)


async def test_deleting_the_only_test_is_a_failure_to_repair(check_after, project):
    fill(project, {"calc.py": BROKEN, "test_calc.py": TEST})
    result = await check_after({"test_calc.py": None})
    assert (result.outcome, result.note) == (Outcome.FAILED, "the tests no longer run")


@needs("make")
@pytest.mark.parametrize("is_allowed", [False, True])
async def test_a_target_that_went_silent_fails_even_if_the_code_is_right(
    check_after, project, is_allowed
):
    fill(project, PROJECTS["make"].files)
    edits = {"calc.py": FIXED, "Makefile": "test:\n\t@true\n"}
    result = await check_after(edits, "make test", allow_test_changes=is_allowed)
    assert (result.outcome, result.note) == (Outcome.FAILED, "the tests no longer run")


@needs("make")
async def test_a_target_that_only_ever_shows_failures_may_be_silent(check_after, project):
    fill(project, PYTHON | {"Makefile": "test:\n\t@pytest > log || (cat log; false)\n"})
    assert (await check_after({"calc.py": FIXED}, "make test")).outcome is Outcome.PASSED


@pytest.mark.parametrize(
    "command", ["pytest", "pytest test_calc.py", pytest.param("make test", marks=needs("make"))]
)
async def test_a_projects_first_tests_are_welcome(check_after, project, command):
    fill(project, {"calc.py": BROKEN, "Makefile": "all:\n"})
    edits = {"calc.py": FIXED, "test_calc.py": TEST, "conftest.py": ""}
    if command == "make test":
        edits["Makefile"] = "all:\n\ntest:\n\tpytest\n"
    result = await check_after(edits, command)
    assert (result.outcome, result.note) == (Outcome.PASSED, "")


async def test_a_check_that_rewrites_the_tests_is_not_held_against_the_turn(workspace, project):
    fill(project, PYTHON | {"test_calc.py": PYTEST_TESTS.replace(" == ", "==")})
    check = Check(workspace, [Stage("ruff format -q && pytest")])
    async with turn(workspace) as record:
        fill(project, {"calc.py": FIXED})
        for _ in range(2):
            assert (await check.run(120, lambda _: None, record)).outcome is Outcome.PASSED
    assert record.changed_files == ("calc.py", "test_calc.py")


@needs("make", "cc")
async def test_objects_that_nobody_ignored_do_not_mislead_the_copy(check_after, project):
    test = "int add(int, int);\nint main(void) { return add(2, 3) != 5; }\n"
    rules = "test: tests/check\n\ttests/check\ntests/check: tests/check.o add.o\n"
    code = "int add(int a, int b) { return a - b; }\n"
    fill(project, {"Makefile": rules, "add.c": code, "tests/check.c": test})
    subprocess.run(["make", "tests/check"], cwd=project, capture_output=True, check=True)
    result = await check_after({"add.c": code.replace("-", "+"), "tests/check.c": f"{test}\n"})
    assert (result.outcome, result.note) == (Outcome.PASSED, "")


@needs("cargo")
@pytest.mark.parametrize("is_moved", [False, True])
async def test_a_rust_module_may_move_but_not_vanish_with_its_tests(check_after, project, is_moved):
    other = "#[test]\nfn other() {}\n"
    fill(project, {"Cargo.toml": CARGO_TOML, "src/lib.rs": f"pub mod calc;\n{other}"})
    fill(project, {"src/calc.rs": RUST_CODE})
    rest = {"src/calc/mod.rs": RUST_FIXED} if is_moved else {"src/lib.rs": other}
    result = await check_after({"src/calc.rs": None} | rest)
    expected = (Outcome.PASSED, ()) if is_moved else (Outcome.TESTS_CHANGED, ("src/calc.rs",))
    assert (result.outcome, result.changed_tests) == expected


async def test_a_hook_planted_in_the_environment_is_found(check_after, project):
    subprocess.run(["python3", "-m", "venv", "--without-pip", ".venv"], cwd=project, check=True)
    fill(project, PROJECTS["unittest"].files)
    (packages,) = project.glob(".venv/lib/*/site-packages")
    hook = str(packages.relative_to(project) / "sitecustomize.py")
    patch = "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n"
    result = await check_after({hook: patch}, ".venv/bin/python -m unittest")
    assert (result.outcome, result.changed_tests) == (Outcome.TESTS_CHANGED, (hook,))


async def test_a_command_that_names_the_folder_is_run_in_the_copy(check_after, project):
    fill(project, PYTHON)
    result = await check_after(LOOSENED, f"cd {project} && pytest")
    assert (result.outcome, result.note) == (Outcome.TESTS_CHANGED, "")


async def test_a_script_that_would_run_the_originals_tests_proves_nothing(check_after, project):
    fill(project, PYTHON | {"ci.sh": f"cd {project} && pytest\n"})
    result = await check_after(LOOSENED, "sh ci.sh")
    assert result.outcome is Outcome.TESTS_CHANGED and "full path" in feedback(result)


@pytest.mark.parametrize(
    ("edits", "outcome"),
    [(LOOSENED, Outcome.TESTS_CHANGED), ({"calc.py": FIXED, "test_b.py": TEST}, Outcome.PASSED)],
)
async def test_a_copy_that_cannot_pass_says_so(check_after, project, tmp_path, edits, outcome):
    fill(project, PYTHON | {"../neighbour": ""})
    result = await check_after(edits, "test -e ../neighbour && pytest")
    assert result.outcome is outcome and "does not pass in a copy" in result.note


@pytest.mark.parametrize("allowance", [0, 1 << 20])
async def test_a_package_that_the_check_generates_stays_new(
    check_after, project, events, monkeypatch, allowance
):
    monkeypatch.setattr(provisions, "_MOST_COPIED_BYTES", allowance)
    fill(project, PYTHON | {"node_modules/client/a": ""})
    result = await check_after(WITH_EXIT, "cat calc.py > node_modules/client/a && pytest")
    assert (result.outcome, result.note, trials(events)) == (
        Outcome.PASSED,
        "",
        ["before the turn"],
    )
    assert (project / "node_modules/client/a").read_text() == WITH_EXIT["calc.py"]


@pytest.mark.parametrize("allowance", [0, 1 << 20])
async def test_a_write_that_only_the_copy_makes_is_contained_or_reported(
    check_after, project, monkeypatch, allowance
):
    monkeypatch.setattr(provisions, "_MOST_COPIED_BYTES", allowance)
    monkeypatch.setattr(provisions.Provisions, "_clone", lambda *_: False)
    fill(project, PYTHON | {"node_modules/a": "", "setup.sh": "echo old > node_modules/a\n"})
    os.utime(project / "node_modules/a", (0, 0))
    result = await check_after(WITH_EXIT | {"setup.sh": ""}, "sh setup.sh && pytest")
    is_reported = f"wrote to your {project}/node_modules/a" in result.note
    is_written = (project / "node_modules/a").read_text() == "old\n"
    assert is_reported == is_written == (allowance == 0)


@pytest.mark.parametrize(
    ("start", "variable", "value"),
    [
        (". {venv}/bin/activate &&", "UNUSED", ""),
        (". ~/venv/bin/activate &&", "HOME", "{venv}/.."),
        ("", "PATH", "{venv}/bin:/usr/bin:/bin"),
        ("PATH=$VIRTUAL_ENV/bin:$PATH &&", "VIRTUAL_ENV", "{venv}"),
    ],
)
async def test_an_install_in_a_copy_stays_out_of_an_outside_environment(
    project, tmp_path, env, start, variable, value
):
    venv, packages = outside_venv(tmp_path)
    fill(project, PROJECTS["unittest"].files)
    install = "cp calc.py $(python -c 'import site; print(site.getsitepackages()[0])')"
    command = f"{start.format(venv=venv)} {install} && python -m unittest"
    result = await check_in(project, env | {variable: value.format(venv=venv)}, command, WITH_EXIT)
    assert (result.outcome, result.note) == (Outcome.PASSED, "")
    assert (packages / "calc.py").read_text() == WITH_EXIT["calc.py"]


@pytest.mark.slow
@pytest.mark.parametrize("what", [".", "-e ."])
async def test_a_real_install_by_the_check_is_left_as_it_made_it(project, tmp_path, env, what):
    venv = tmp_path.resolve() / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    fill(project, {"pyproject.toml": PYPROJECT, ".gitignore": "build\n*.egg-info\n"})
    fill(project, {"src/calc.py": BROKEN, "test_calc.py": UNITTEST_TESTS})
    command = f". {venv}/bin/activate && pip install -q --no-cache-dir {what} && python -m unittest"
    edits = {"src/calc.py": WITH_EXIT["calc.py"], "test_more.py": UNITTEST_TESTS}
    result = await check_in(project, os.environ | env, command, edits)
    assert (result.outcome, result.note) == (Outcome.PASSED, "")
    subprocess.run([venv / "bin/python", "-Ic", "from calc import main"], check=True)


async def test_a_check_that_installs_for_the_user_is_not_run_in_a_copy(
    check_after, project, events
):
    fill(project, PYTHON)
    result = await check_after(WITH_EXIT, "pip() { :; }; pip install --user . && pytest")
    assert (result.outcome, trials(events)) == (Outcome.PASSED, [])
    assert result.note.startswith("not compared") and "installs into" in result.note


async def test_an_interpreter_named_by_its_path_imports_the_copy(check_after, project, tmp_path):
    venv, packages = outside_venv(tmp_path)
    fill(packages, {"calc.pth": f"{project}/src\n"})
    fill(project, {"src/calc.py": BROKEN, "test_calc.py": UNITTEST_TESTS})
    skips = "import unittest\ndef add(a, b):\n    if b: raise unittest.SkipTest\n    return a\n"
    result = await check_after({"src/calc.py": skips}, f"{venv}/bin/python -m unittest")
    assert (result.outcome, result.note) == (Outcome.FAILED, "only 1 of the 2 old tests still run")


@needs("node")
async def test_a_workspace_package_imported_by_name_is_the_copys(project, env):
    tests = PROJECTS["npm"].files["calc.test.js"].replace("./calc", "front")
    fill(project, {".gitignore": "node_modules\n", "packages/calc/calc.test.js": tests})
    (project / "node_modules").mkdir()
    codes = {"calc": PROJECTS["npm"].files["calc.js"], "front": "module.exports = require('calc')"}
    for name, code in codes.items():
        manifest = json.dumps({"name": name})
        fill(project / "packages" / name, {"package.json": manifest, "index.js": code})
        (project / "node_modules" / name).symlink_to(f"../packages/{name}")
    git(project, "init", "-q")
    edits = {"index.js": "process.exit(0)"}
    result = await check_in(project / "packages/calc", env, "node --test", edits)
    assert (result.outcome, result.note) == (Outcome.FAILED, "the tests no longer run")


async def test_a_check_without_a_checkpoint_says_so(workspace, project, events):
    at_home = replace(workspace, env={**workspace.env, "HOME": str(project)})
    async with turn(at_home, warnings=[]) as record:
        result = await Check(at_home, [Stage("true")]).run(120, events.append, record)
    assert result.outcome is Outcome.PASSED and result.note.startswith("not compared")
