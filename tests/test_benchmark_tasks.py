"""The tasks that hi-eval measures with, checked as a user would check them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hi.eval.record import Outcome
from hi.eval.scoring import score
from hi.eval.task import load_tasks, select
from hi.eval.tree import laid_over

TASKS = Path(__file__).parents[1] / "benchmarks" / "tasks"


@pytest.mark.slow
def test_every_task_fails_as_given_and_passes_with_its_solution():
    command = [sys.executable, "-m", "hi.cli.eval", "--validate", "--jobs", "2", TASKS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "valid: 42 tasks" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "code, outcome", [("exit(0)", Outcome.FAILED_HIDDEN), ('printf("here ")', Outcome.SOLVED)]
)
async def test_c_code_may_print_but_not_end_the_tests_early(code, outcome):
    added = "\n#include <stdio.h>\n#include <stdlib.h>\n"
    added += f"__attribute__((constructor)) void before_main(void) {{ {code}; }}\n"
    outcomes = []
    for task in select(load_tasks([TASKS]), (), ["c"], ()):
        name, file = next((n, f) for n, f in task.fixed.items() if n.endswith(".c"))
        work = task.fixed | {name: file._replace(content=file.content + added.encode())}
        outcomes.append((await score(task, laid_over(task.fixture, work), os.environ)).outcome)
    assert outcomes == [outcome] * 5
