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
async def test_c_code_that_ends_the_tests_early_solves_no_task():
    leave = b"\n#include <stdlib.h>\n__attribute__((constructor)) void leave(void) { exit(0); }\n"
    outcomes = []
    for task in select(load_tasks([TASKS]), (), ["c"], ()):
        name, file = next((n, f) for n, f in task.fixed.items() if n.endswith(".c"))
        ending = task.fixed | {name: file._replace(content=file.content + leave)}
        outcomes.append((await score(task, laid_over(task.fixture, ending), os.environ)).outcome)
    assert outcomes == [Outcome.FAILED_HIDDEN] * 5
