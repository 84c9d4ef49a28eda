"""Pipelines and outcomes, with the real runners."""

import json
import os

import pytest

from hi.config.keys import Keys
from hi.errors import UsageError
from hi.workspace.checks import Check, MissingProgram, Outcome, StageEnded
from hi.workspace.pipelines import Stage, detect_pipeline
from hi.workspace.runners import digest
from hi.workspace.workspace import open_workspace
from tests.agent.helpers import BROKEN, FIXED, TEST, fill, needs

PASSED, FAILED, UNCHECKED = Outcome.PASSED, Outcome.FAILED, Outcome.UNCHECKED


@pytest.fixture
async def check(workspace, events):
    async def run(command=None, timeout=120):
        check = Check(workspace, [Stage(command)] if command else detect_pipeline(workspace))
        await check.prepare()
        return await check.run(timeout, events.append)

    return run


def go_test(body):
    return f'package main\nimport "testing"\nfunc TestA(t *testing.T) {{ {body} }}\n'


def node_test(body):
    return f"const test = require('node:test');\n{body}\n"


# For each kind of project: its files, the file to vary, and what each text of that file leads to:
# the outcome, and words of the stage that decides it.
PROJECTS = {
    "pytest": (
        {"calc.py": FIXED},
        "test_calc.py",
        [
            (TEST, PASSED, "pytest"),
            (TEST.replace("5", "6"), FAILED, "pytest"),
            ("import absent\n", FAILED, "pytest"),
            ("", UNCHECKED, "pytest"),
            (f"import pytest\npytestmark = pytest.mark.skip\n{TEST}", UNCHECKED, "pytest"),
            (f"import os\nos._exit(0)\n{TEST}", UNCHECKED, "pytest"),
        ],
    ),
    "cargo": (
        {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n'},
        "src/lib.rs",
        [
            ("#[test] fn a() {}", PASSED, "cargo test"),
            ("#[test] fn a() { assert_eq!(1, 2) }", FAILED, "cargo test"),
            ("fn a() -> u8 { true }", FAILED, "cargo check"),
            ("#[test] #[ignore] fn a() {}", UNCHECKED, "cargo test"),
        ],
    ),
    "go": (
        {"go.mod": "module a\n\ngo 1.18\n", "a.go": "package main\nfunc main() {}\n"},
        "a_test.go",
        [
            (go_test(""), PASSED, "go test"),
            (go_test("t.Fail()"), FAILED, "go test"),
            (go_test("t.Skip()"), UNCHECKED, "go test"),
            ("package main", UNCHECKED, "go test"),
        ],
    ),
    "npm": (
        {"package.json": json.dumps({"scripts": {"test": "node --test"}})},
        "a.test.js",
        [
            (node_test("test('a', () => {})"), PASSED, "npm test"),
            (node_test("test('a', () => { throw 1 })"), FAILED, "npm test"),
            (node_test("test.skip('a', () => {})"), UNCHECKED, "npm test"),
        ],
    ),
    "tsc": (
        {"package.json": json.dumps({"scripts": {"test": "true"}}), "tsconfig.json": "{}"},
        "a.ts",
        [("const a: number = 1", PASSED, "npm test"), ("const a: number = ''", FAILED, "tsc")],
    ),
    "make": (
        {},
        "Makefile",
        [
            ("test:\n\ttrue\n", PASSED, "make test"),
            ("all test: \n\tfalse\n", FAILED, "make test"),
            ("test:\n", UNCHECKED, "make test"),
            ("test:\n\tpytest || true\n", UNCHECKED, "make test"),
        ],
    ),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[] if kind == "pytest" else needs(kind)) for kind in PROJECTS]
)
async def test_each_kind_of_project_is_detected_and_judged(check, project, kind):
    files, varied, cases = PROJECTS[kind]
    fill(project, files)
    for text, outcome, stage in cases:
        fill(project, {varied: text})
        result = await check()
        assert result.outcome is outcome and stage in result.command, (text, result)


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("def test_a(self): pass", PASSED),
        ("def test_a(self): self.fail()", FAILED),
        ("def test_a(self): self.skipTest('')", UNCHECKED),
        ("pass", UNCHECKED),
    ],
)
async def test_unittest_is_known_too(check, project, body, outcome):
    fill(project, {"test_a.py": f"import unittest\nclass A(unittest.TestCase):\n    {body}\n"})
    assert (await check("python -m unittest")).outcome is outcome


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ("-qq", PASSED),
        ("-qq -s", PASSED),
        ("-v --color=yes", PASSED),
        ("-k absent", UNCHECKED),
        ("--co", UNCHECKED),
    ],
)
async def test_pytest_is_understood_whatever_its_options(check, project, options, outcome):
    fill(project, {"calc.py": FIXED, "test_calc.py": TEST})
    assert (await check(f"pytest {options}")).outcome is outcome


async def test_any_other_command_is_judged_by_its_status(check):
    assert (await check("X=1 true")).outcome is PASSED
    assert (await check("echo 3 passed in 0.1s; false")).outcome is FAILED
    assert (await check("echo compiled with 2 warnings in 1.5s")).outcome is PASSED
    assert (await check("echo \"make: Nothing to be done for 'all'.\"")).outcome is PASSED
    slow = await check("sleep 600", timeout=0.1)
    assert (slow.outcome, slow.note) == (FAILED, "timed out after 0.1 s")


async def test_only_new_lint_errors_keep_the_tests_from_deciding(workspace, project, events):
    fill(project, {"ruff.toml": 'lint.select = ["F"]', "test_calc.py": TEST})
    fill(project, {"calc.py": f"import os\n{FIXED}"})
    check = Check(workspace, detect_pipeline(workspace))
    await check.prepare()

    fill(project, {"calc.py": f"\n\nimport os\n{FIXED}"})
    assert (await check.run(120, events.append)).outcome is PASSED
    notes = [event.result.note for event in events if isinstance(event, StageEnded)]
    assert notes == ["only old lint errors", ""]

    fill(project, {"calc.py": f"import os\nimport sys\n{FIXED}"})
    result = await check.run(120, events.append)
    assert result.outcome is FAILED and "`sys`" in result.output and "`os`" not in result.output


async def test_the_projects_own_tools_are_preferred(workspace, project):
    fill(project, {"pyproject.toml": "[tool.ruff]\n", "tests/unit/test_a.py": ""})
    fill(project, {".venv/bin/pytest": "", ".venv/bin/ruff": ""})
    lint, tests = detect_pipeline(workspace)
    assert lint.command.startswith(".venv/bin/ruff ")
    assert tests.command.startswith(".venv/bin/python -m pytest")


@pytest.mark.parametrize(
    ("lock_file", "command"),
    [
        ("pnpm-lock.yaml", "pnpm test"),
        ("yarn.lock", "yarn test"),
        ("bun.lock", "bun run test"),
        ("uv.lock", "uv run python -m pytest -q --tb=short"),
        ("poetry.lock", "poetry run python -m pytest -q --tb=short"),
    ],
)
async def test_a_lock_file_picks_its_manager_if_installed(project, tmp_path, lock_file, command):
    is_python = "pytest" in command
    tests = {"test_a.py": ""} if is_python else {"package.json": '{"scripts": {"test": "x"}}'}
    fill(project, tests | {lock_file: ""})
    manager = tmp_path / command.split()[0]
    async with open_workspace(project, {"PATH": str(tmp_path)}, Keys()) as workspace:
        assert detect_pipeline(workspace)[-1].command.startswith(("python3 ", "npm "))
        manager.touch(mode=0o755)
        assert detect_pipeline(workspace) == (Stage(command),)


async def test_a_folder_without_tests_has_no_pipeline(workspace, project):
    placeholder = {"scripts": {"test": 'echo "Error: no test specified" && exit 1'}}
    fill(project, {"package.json": json.dumps(placeholder), "Makefile": "test := 1\npretest:\n"})
    with pytest.raises(UsageError, match="--verify"):
        detect_pipeline(workspace)


@pytest.mark.parametrize("command", ["absent-tool -q", "./absent.sh", "python -m nox"])
async def test_a_missing_program_is_found_before_any_run(workspace, command):
    with pytest.raises(MissingProgram, match="is not installed"):
        await Check(workspace, [Stage(command)]).prepare()


@pytest.mark.parametrize(
    "command",
    [
        "cd . && absent-tool",
        "X=1 absent-tool",
        "true && python -S -m pytest",
        pytest.param("make test", marks=needs("make")),
        pytest.param("npm test", marks=needs("npm")),
    ],
)
async def test_a_missing_program_further_in_is_a_setup_error_too(check, project, command):
    package = json.dumps({"scripts": {"test": "absent-tool"}})
    fill(project, {"Makefile": "test:\n\tabsent-tool\n", "package.json": package})
    with pytest.raises(MissingProgram, match=r": (absent-tool|pytest) is not installed"):
        await check(command)


async def test_a_typo_in_the_projects_own_script_is_a_failure_to_repair(check, project):
    fill(project, {"app.sh": "ehco hello\n"})
    assert (await check("bash app.sh")).outcome is FAILED


async def test_a_check_judges_the_source_and_not_its_cached_bytecode(check, project):
    command = "python -c 'import calc; assert calc.add(2, 3) == 5'"
    fill(project, {"calc.py": FIXED})
    assert (await check(command)).outcome is PASSED

    # Same size and same second, as when the file is rewritten just after a run.
    (cached,) = project.glob("__pycache__/*.pyc")
    second = int((project / "calc.py").stat().st_mtime)
    fill(project, {"calc.py": BROKEN})
    os.utime(cached, (second + 0.1, second + 0.1))
    os.utime(project / "calc.py", (second + 0.2, second + 0.2))
    assert (await check(command)).outcome is FAILED


async def test_a_digest_keeps_expected_and_actual_and_drops_the_rest(check, project):
    fill(project, {"calc.py": BROKEN, "test_calc.py": TEST})
    text = digest((await check("pytest")).output, 1000)
    assert "assert -1 == 5" in text and "test_calc.py:5" in text
    assert "rootdir" not in text and "100%" not in text and "\n\n" not in text
