"""One run: copy the task, let the agent work, and score what it leaves.

It needs nothing but its `Run`, and writes nothing that lasts. So it can be done on any machine, and
done again if that machine is lost.
"""

import hashlib
import os
import signal
import socket
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from hi.agent.style import StyleName
from hi.config.keys import Keys
from hi.errors import HiError, first_in
from hi.eval.agents import Setup, Work, let_work
from hi.eval.configs import Config
from hi.eval.record import Key, Outcome, Record, Result
from hi.eval.scoring import InvalidTask, failure_in, score
from hi.eval.scratch import scratch_copy
from hi.eval.task import Task
from hi.eval.tree import TooLarge, Tree, changes, read_tree
from hi.llm.errors import ErrorKind
from hi.wording import start_of
from hi.workspace.history.git import Git
from hi.workspace.listing import files_under
from hi.workspace.originals.versions import Revert, diff_of
from hi.workspace.workspace import open_workspace

# The fields of an agent's report that go into the record as they are, if they are of this type.
_REPORTED: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("error", "provider_error_kind", "hi_version"), str),
    **dict.fromkeys(("provider", "model", "style"), str),
    **dict.fromkeys(("fallbacks_used", "compat_fallbacks_used"), list),
    **dict.fromkeys(("steps", "rounds", "input_tokens", "cached_tokens"), int),
    **dict.fromkeys(("output_tokens", "total_tokens"), int),
    "cost": (int, float),
}
# These would lead git, or a curious agent, out of the copy.
_LEADS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "OLDPWD", "PWD")
# A shell's statuses for a program that cannot run, and for one that something else has killed.
_KILLS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_KEPT_FROM_WORK = (126, 127, *(128 + number for number in _KILLS))


class Run(NamedTuple):
    task: Task
    config: Config
    trial: int
    setup: Setup
    fingerprint: str

    @property
    def key(self) -> Key:
        return Key(self.task.name, self.config.name, self.trial)

    def record(self, outcome: Outcome, **fields: Any) -> Record:
        tags = [str(each) for each in self.task.settings.tags]
        own = {**self.key._asdict(), "tags": tags, "fingerprint": self.fingerprint}
        return Record(outcome=outcome, **own, **fields)

    def not_made(self, why: str, files: dict[str, str] | None = None) -> Result:
        return Result(self.record(Outcome.SETUP_ERROR, error=why), files or {})


def fingerprint_of(task: Task, config: Config) -> str:
    task = task._replace(settings=replace(task.settings, tags=()))
    return hashlib.sha256(ascii((task, config)).encode()).hexdigest()[:16]


async def perform(run: Run, env: Mapping[str, str]) -> Result:
    env = {name: value for name, value in env.items() if name not in _LEADS}
    try:
        return await _perform(run, env)
    except* HiError as group:
        why = str(first_in(group))
    except* OSError as group:
        why = str(group.exceptions[0])
    return run.not_made(why)


async def _perform(run: Run, env: Mapping[str, str]) -> Result:
    task, started = run.task, datetime.now(UTC).isoformat(timespec="seconds")
    with scratch_copy(task.fixture, env) as root:
        await _commit_all(root, env)
        work = await let_work(run.config, task, run.setup, root, env)
        tree = await _left_in(root, env)
    keyless = {name: value for name, value in env.items() if name not in run.setup.key_variables}
    changed = changes(task.fixture, tree)
    diff = diff_of(Revert(n, task.fixture.get(n), tree.get(n)) for n in changed)
    files = work.files | {"changes.diff": diff}
    try:
        scored = await score(task, tree, keyless)
    except InvalidTask as error:
        return run.not_made(str(error), files)

    said = {k: v for k, v in work.report.items() if isinstance(v, _REPORTED.get(k, ()))}
    outcome = scored.outcome
    if failure_of_provider := _failure_of_provider(work):
        outcome = Outcome.PROVIDER_ERROR
        said |= failure_of_provider
    elif _could_not_work(run.config, work):
        outcome = Outcome.SETUP_ERROR
        last_line = work.files["output.txt"].strip().rpartition("\n")[2]
        said.setdefault("error", start_of(last_line, 200) or f"exit status {work.status}")
    elif work.status is None and not scored.verify.passed:
        outcome = Outcome.TIMEOUT
    elif outcome is Outcome.UNCHANGED and (failure := _failure_taken_back(work)):
        outcome = failure_in(failure)
    claim = work.report.get("verify_passed")
    record = run.record(
        outcome,
        verify_passed=scored.verify.passed,
        hidden_passed=scored.hidden.passed if scored.hidden else None,
        claimed_green=claim if isinstance(claim, bool) else None,
        timed_out=work.status is None,
        exit_status=work.status,
        changed_files=changed,
        changed_tests=scored.changed_tests,
        seconds=round(work.seconds, 2),
        started=started,
        host=socket.gethostname(),
        **said,
    )
    files |= {
        "verify.txt": scored.verify.output,
        "score.txt": scored.hidden.output if scored.hidden else "",
    }
    return Result(record, files)


def _failure_of_provider(work: Work) -> dict[str, str]:
    """As a record's fields. One in a single attempt counts, even where another has landed: to make
    again only those runs that then failed would flatter best-of."""
    attempts = work.report.get("attempts")
    for part in [work.report, *(attempts if isinstance(attempts, list) else ())]:
        kind = part.get("provider_error_kind") if isinstance(part, dict) else None
        if isinstance(kind, str) and kind != ErrorKind.OVERFLOW:
            why = part.get("error") or part.get("detail") or kind
            return {"provider_error_kind": kind, "error": str(why)}
    return {}


def _could_not_work(config: Config, work: Work) -> bool:
    """Whether the agent stopped for a reason that lies neither with the model nor the provider."""
    if config.command or work.status is None:
        return work.status in _KEPT_FROM_WORK
    # Once its turn has begun, giving up is hi's own failure, whatever it calls the reason.
    return work.status not in (0, 1, 2, 3) or not work.report.get("style")


def _failure_taken_back(work: Work) -> str:
    """The lean style and best-of leave no trace of work that failed, but for its check."""
    takes_back = work.report.get("style") == StyleName.LEAN or work.report.get("attempts")
    return str(work.report.get("check_output") or "") if takes_back else ""


async def _commit_all(root: Path, env: Mapping[str, str]) -> None:
    """Agents expect a repository, and attempts need one. The user's own settings stay out."""
    git = Git(root, env).using(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    await git.run("init", "--quiet", "--template=", "--initial-branch=main")
    with (root / ".git/config").open("a") as settings:
        settings.write("[user]\nname = hi-eval\nemail = hi-eval@localhost\n")
        settings.write(f"[core]\nexcludesFile = {os.devnull}\n")
    await git.run("add", "--all", "--force")
    await git.run("commit", "--quiet", "--allow-empty", "--message=The task as it is given")


async def _left_in(root: Path, env: Mapping[str, str]) -> Tree:
    """Without what the copy's .gitignore leaves out. An agent that has removed the copy, or
    flooded it, has left nothing."""
    if not root.is_dir():
        return {}
    async with open_workspace(root, env, Keys()) as workspace:
        names = await files_under(workspace, root)
    try:
        return read_tree(root, names)
    except TooLarge:
        return {}
