"""Lets an agent work on a copy of a task, and collects what it has to say for itself.

It is given the prompt and the check, and never the task's folder.
"""

import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hi.eval.configs import Config
from hi.eval.scoring import editable_files
from hi.eval.task import Task
from hi.workspace.groups import TAG_VARIABLE
from hi.workspace.shell import open_shell

# All that bears a job's tag is killed with the job, and the engine that this hi may start must
# outlive it, since other runs share it. hi ends its other children itself.
_HI = ("env", "-u", TAG_VARIABLE, sys.executable, "-P", "-m", "hi.cli.agent")
_OUTPUT_BYTES = 8 << 20


class Setup(NamedTuple):
    """What all runs have in common."""

    flags: tuple[str, ...]
    """For hi."""
    variables: Mapping[str, str]
    """What the flags come to, for another agent."""
    key_variables: tuple[str, ...]
    """The names of those in the environment that hold a key."""
    config: bytes
    """What hi's config file holds, for a machine that lacks it."""
    timeout: int


class Work(NamedTuple):
    status: int | None
    """None if the time ran out."""
    seconds: float
    report: dict[str, Any]
    """As `hi --report` writes it, or any part of that."""
    files: dict[str, str]


async def let_work(
    config: Config, task: Task, setup: Setup, root: Path, env: Mapping[str, str]
) -> Work:
    """Nothing that it started is left running, but for the shared engine."""
    report, transcript, prompt = (root.parent / n for n in ("report", "transcript", "prompt"))
    variables = {
        "PWD": str(root),
        "HI_TRANSCRIPT": str(transcript),
        # Sessions, checkpoints and unlanded attempts go with the copy, not among the user's own.
        "XDG_DATA_HOME": str(root.parent / "data"),
    }
    prompt.write_text("" if config.command else task.settings.prompt, encoding="utf-8")
    async with open_shell(root, env) as shell:
        if config.command:
            argv = [shell.program, "-c", "--", config.command, config.name]
            argv += await editable_files(task)
            variables |= {
                **setup.variables,
                "HI_EVAL_PROMPT": task.settings.prompt,
                "HI_EVAL_VERIFY": task.settings.verify,
                "HI_EVAL_TIMEOUT": str(task.settings.timeout),
                "HI_EVAL_REPORT": str(report),
            }
        else:
            # An empty task makes the piped prompt the task, as it stands: no flag, no @file.
            argv = [*_HI, "", *setup.flags, *config.flags_for(task), f"--report={report}"]
        began = time.monotonic()
        with prompt.open("rb") as stdin:
            job = await shell.start(argv, keep=_OUTPUT_BYTES, stdin=stdin, variables=variables)
        status = await job.finish(setup.timeout)
        seconds, output = time.monotonic() - began, job.take_output().decode(errors="replace")
    files = {"output.txt": output, "transcript.txt": _read(transcript)}
    with suppress(ValueError):
        if isinstance(said := json.loads(_read(report)), dict):
            return Work(status, seconds, said, files)
    return Work(status, seconds, {}, files)


def _read(path: Path) -> str:
    """Nothing, if the agent has not written it."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                return file.read(_OUTPUT_BYTES)
    return ""
