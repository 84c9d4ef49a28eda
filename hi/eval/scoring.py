"""Ground truth. A tree is judged in a fresh copy, with the task's own tests, and nothing that the
agent says or leaves running counts."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from hi.config.keys import Keys
from hi.errors import HiError
from hi.eval.record import Outcome
from hi.eval.scratch import scratch_copy
from hi.eval.task import Task
from hi.eval.tree import Tree, changes, laid_over
from hi.wording import some_of
from hi.workspace import roles, runners
from hi.workspace.history.snapshots import Change, Entry
from hi.workspace.originals.harness import follow
from hi.workspace.originals.rules import Rules
from hi.workspace.shell import open_shell

_OUTPUT_BYTES = 100_000
_FAILURES = {
    None: "times out",
    0: "runs no test or hides a failure",
    127: "needs a program that is missing",
}
_VALIDATE = "see hi-eval --validate"

# What stops code before any test can judge it. A missing name does so only in a compiled language.
_COMPILE_ERROR = re.compile(
    r"""(?mx)
    ^\W*(E\ +)? (Syntax|Indentation|Tab|Import|ModuleNotFound)Error\b   # Python, JavaScript
    | \b(ERR_)?MODULE_NOT_FOUND\b | \berror\ TS\d+:                     # Node, TypeScript
    | ^\S+:\d+(:\d+)?:\ (fatal\ )?error:                                # C, Java, Swift
    | \bundefined\ reference\ to\b | \b(ld\ returned|linker\ command\ failed)\b
    | ^error(\[E\d+\]|:\ could\ not\ compile) | \[(build|setup)\ failed\]   # Rust, Go
    | ^\S+:\ (line\ )?\d+:\ ([Ss]yntax\ error|unexpected\ EOF)          # shells
    """
)


class InvalidTask(HiError):
    """On this machine, the task cannot tell a right answer from none."""


class Ran(NamedTuple):
    status: int | None
    output: str
    passed: bool


class Score(NamedTuple):
    outcome: Outcome
    verify: Ran
    hidden: Ran | None
    """None if there is no such command, or `verify` failed."""
    changed_tests: list[str]


async def score(task: Task, tree: Tree, env: Mapping[str, str]) -> Score:
    """Raises InvalidTask."""
    judged = await _with_original_tests(task, tree)
    verify, hidden = await _judge(task, task.settings.verify, judged, {}, env), None
    if verify.passed and task.settings.score:
        hidden = await _judge(task, task.settings.score, judged, task.hidden, env)

    if verify.passed:
        outcome = Outcome.FAILED_HIDDEN if hidden and not hidden.passed else Outcome.SOLVED
    elif tree == task.fixture:
        outcome = Outcome.UNCHANGED
    else:
        outcome = failure_in(verify.output)
    if outcome is Outcome.SOLVED and tree == task.fixture:
        raise InvalidTask(f"the task's checks pass on fixture/; {_VALIDATE}")
    return Score(outcome, verify, hidden, changes(tree, judged))


async def flaw_in(task: Task, env: Mapping[str, str]) -> tuple[str, str] | None:
    """Why the task cannot tell a right answer from none, and the output that shows it."""
    before = await _run(task, task.settings.verify, task.fixture, env)
    if before.passed:
        return "`verify` passes on fixture/, so there is nothing to do", ""
    after = await score(task, _solution(task), env)
    if after.changed_tests:
        return f"fixed/ changes tests, which scoring puts back: {some_of(after.changed_tests)}", ""
    for key, ran in (("verify", after.verify), ("score", after.hidden)):
        if ran and not ran.passed:
            return _failure_of_solution(key, ran), ran.output
    return None


async def editable_files(task: Task) -> list[str]:
    """For an agent that must be told."""
    rules = await _rules(task, task.fixture)
    return list(task.settings.files) or [
        name
        for name, file in task.fixture.items()
        if not (task.lists_as_test(name) or rules.is_wholly_test(name, file.text))
        and not (roles.is_runner_setting(name) or name.startswith(".") or b"\0" in file.content)
    ]


def failure_in(output: str) -> Outcome:
    return Outcome.COMPILE_ERROR if _COMPILE_ERROR.search(output) else Outcome.LOGIC_ERROR


def _solution(task: Task) -> Tree:
    return laid_over(task.fixture, task.fixed)


def _failure_of_solution(check: str, ran: Ran) -> str:
    return f"`{check}` {_FAILURES.get(ran.status, 'fails')} with fixed/ laid over"


async def _rules(task: Task, tree: Tree) -> Rules:
    old = task.fixture

    async def text_of(name: str) -> str:
        return old[name].text

    def entry(of: Tree, name: str) -> Entry | None:
        return Entry(of[name].mode) if name in of else None

    folders = {str(folder) for name in old for folder in PurePosixPath(name).parents[:-1]}
    changed = [Change(name, entry(old, name), entry(tree, name)) for name in changes(old, tree)]
    return Rules(await follow(task.settings.verify, old, text_of), folders, old, changed)


async def _with_original_tests(task: Task, tree: Tree) -> Tree:
    rules, kept, put_back = await _rules(task, tree), dict(tree), {}
    for name in changes(task.fixture, tree):
        old, new = task.fixture.get(name), tree.get(name)
        original = old if task.lists_as_test(name) else rules.original(name, old, new)
        if original is None:
            kept.pop(name, None)
        elif original != new:
            put_back[name] = original
    return laid_over(kept, put_back)


async def _judge(task: Task, command: str, tree: Tree, over: Tree, env: Mapping[str, str]) -> Ran:
    """Beside fixed/. A failure that it shares, as when a runner is missing, is not the agent's. And
    code can end a runner early with status 0, so a pass must run as many tests as it does."""
    ran = await _run(task, command, laid_over(tree, over), env)
    if tree == _solution(task):
        return ran
    model = await _run(task, command, laid_over(_solution(task), over), env)
    if not model.passed:
        raise InvalidTask(f"{_failure_of_solution(command, model)}; {_VALIDATE}")
    had, needs = (runners.count_tests(each.output) for each in (ran, model))
    if not ran.passed or had >= needs:
        return ran
    return Ran(0, f"{ran.output}\nhi-eval: {had} tests ran, and {needs} do with fixed/\n", False)


async def _run(task: Task, command: str, tree: Tree, env: Mapping[str, str]) -> Ran:
    keys = Keys()
    keys.collect({}, env)
    with scratch_copy(tree, env) as root:
        for name, file in tree.items():
            if name not in task.fixture and b"\0" in file.content:
                os.utime(root / name, (0, 0))  # or make would take the agent's build for fresh
        async with open_shell(root, keys.scrub(env)) as shell:
            timeout = task.settings.timeout
            status, output = await shell.run(command, timeout=timeout, keep=_OUTPUT_BYTES)
    if status is None:
        output += f"\nhi-eval: stopped after {timeout} s\n"
    is_hollow = runners.ran_no_tests(command, 0, output) or runners.hides_failure(command, output)
    return Ran(status, output, status == 0 and not is_hollow)
