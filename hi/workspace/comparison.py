"""Judges a check's result against the folder as it was before the turn, in scratch copies.

Up to three trials run, each only if its answer matters:

    with the original tests   the new code, judged by the old tests and runner settings
    as it is                  the same copy with the turn's tests, to tell whether a copy can pass
    before the turn           the old code and the old tests: the baseline
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import trio

from hi.errors import HiError, first_in
from hi.wording import some_of
from hi.workspace import roles
from hi.workspace.checkpoints import Progress
from hi.workspace.history.git import CheckpointError, as_checkpoint_error
from hi.workspace.history.snapshots import Snapshot
from hi.workspace.history.store import open_store
from hi.workspace.isolation.copies import isolated_copy
from hi.workspace.isolation.escapes import way_out
from hi.workspace.originals.review import Review, harness_in, review
from hi.workspace.originals.versions import Revert, diff_of, write_versions
from hi.workspace.runners import (
    count_cut_short,
    count_skipped,
    count_tests,
    failed_tests,
    past_failures,
    ran_tests,
    reports_failure,
    reports_no_tests,
)
from hi.workspace.stages import CheckResult, Outcome, Pipeline
from hi.workspace.workspace import Workspace

_NO_LONGER_RUN = "the tests no longer run"


class _NotComparable(HiError):
    """The message says why a scratch copy proves nothing."""


class _Scratch(NamedTuple):
    workspace: Workspace
    pipeline: Pipeline

    async def run(self, trial: str) -> CheckResult:
        return await self.pipeline.run(self.workspace, trial)


@dataclass
class Comparison:
    workspace: Workspace
    pipeline: Pipeline
    progress: Progress
    baseline: CheckResult | None
    """Kept for the turn's next check, if it came to be run."""
    _why_no_baseline: str = ""
    _written_through: set[str] = field(default_factory=set)

    async def judge(self, result: CheckResult, *, allow_test_changes: bool) -> CheckResult:
        result = await self._judge(result, allow_test_changes)
        if self._why_no_baseline and result.outcome is Outcome.PASSED and not result.note:
            note = f"not compared with a run from before the turn: {self._why_no_baseline}"
            result = replace(result, note=note)
        if self._written_through:
            names = some_of(sorted(self._written_through))
            damage = f"a run in a scratch copy wrote to your {names}, which may need rebuilding"
            result = replace(result, note="; ".join(filter(None, [result.note, damage])))
        return result

    @property
    def _command(self) -> str:
        return " && ".join(stage.command for stage in self.pipeline.stages)

    async def _judge(self, result: CheckResult, allow_test_changes: bool) -> CheckResult:
        if not self.progress.changes:
            self.baseline = result
        if result.outcome is Outcome.FAILED:
            return replace(result, old_failures=await self._old_among(failed_tests(result.output)))
        if result.outcome is Outcome.UNCHECKED:
            had_tests = ran_tests(await self._baseline_output())
            return _failed(result, _NO_LONGER_RUN) if had_tests else result

        try:
            async with open_store(self.workspace) as store:
                found = await review(store, self._command, self.progress)
        except CheckpointError as error:
            return replace(result, note=f"not compared with the original tests: {error}")
        if found.may_drop_tests and reports_failure(result.output):
            return _failed(result, "it exited 0, but the runner reported failures")
        if allow_test_changes and (edits := _edits_among(found.reverts) + found.deleted_sources):
            result = _with_changes(result, edits, "changes to tests are allowed")
        elif found.reverts and not allow_test_changes:
            result = await self._judge_test_changes(result, found)
        else:
            result = await self._judge_count(result, result.output, found)
        if result.outcome is Outcome.PASSED and await self._has_gone_silent(result, found):
            return _failed(result, _NO_LONGER_RUN)
        return result

    async def _judge_test_changes(self, result: CheckResult, found: Review) -> CheckResult:
        try:
            trial = await self._try_original_tests(result, found)
        except _NotComparable as reason:
            note = f"they could not be compared with the originals: {reason}"
            if edits := _edits_among(found.reverts):
                return _blamed(replace(result, output=""), edits, note)
            return replace(result, note=f"there are new tests, and {note}")
        if trial.outcome is Outcome.FAILED and not reports_no_tests(trial.output):
            return _blamed(trial, _edits_among(found.reverts) or found.reverts, trial.note)
        return await self._judge_count(result, trial.output, found)

    async def _try_original_tests(self, result: CheckResult, found: Review) -> CheckResult:
        async with self._scratch(self.progress.now, self.pipeline) as scratch:
            root = scratch.workspace.root
            _mark_as_newest(root, self.progress)
            write_versions(root, ((each.path, each.original) for each in found.reverts))
            trial = await scratch.run("with the original tests")
            if not _is_as_green(trial, result):
                write_versions(root, ((each.path, each.current) for each in found.reverts))
                if not _is_as_green(await scratch.run("as it is, in a copy"), result):
                    raise _NotComparable("the check does not pass in a copy of this folder")
        return trial

    async def _judge_count(self, result: CheckResult, output: str, found: Review) -> CheckResult:
        """The code under test can skip a test, or end the run early, with no test file changed.
        `output` is that of a run without the turn's changes to the tests."""
        is_in_doubt = count_tests(result.output) and (
            found.may_drop_tests or not count_tests(output)
        )
        if not is_in_doubt or not (note := _loss(await self._baseline_output(), output, found)):
            return result
        if found.deleted_sources:
            return _blamed(replace(result, output=""), found.deleted_sources, note)
        return _failed(result, note)

    async def _has_gone_silent(self, result: CheckResult, found: Review) -> bool:
        """Behind make or npm, only the past tells that a runner should have reported."""
        if count_tests(result.output) or not found.harness.shows_a_runner:
            return False
        before = await self._baseline_output()
        return count_tests(before) > 0 or (ran_tests(before) and not ran_tests(result.output))

    async def _old_among(self, failures: tuple[str, ...]) -> tuple[str, ...]:
        old = failed_tests(await self._baseline_output()) if failures else ()
        return tuple(name for name in failures if name in old)

    async def _baseline_output(self) -> str:
        """Empty if no copy can be made."""
        if self.baseline is None and not self._why_no_baseline:
            last = self.pipeline.stages[-1]
            tests = replace(last, command=past_failures(last.command))
            tests_alone = replace(self.pipeline, stages=[tests])
            try:
                async with self._scratch(self.progress.before, tests_alone) as scratch:
                    self.baseline = await scratch.run("before the turn")
            except _NotComparable as reason:
                self._why_no_baseline = str(reason)
        return self.baseline.output if self.baseline else ""

    async def _require_containment(self, snapshot: Snapshot) -> None:
        """A copy of the snapshot runs its own scripts, and also the original ones."""
        async with open_store(self.workspace) as store:
            trees = {each.tree: each for each in (self.progress.before, snapshot)}
            found = [await harness_in(store, self._command, each) for each in trees.values()]
        scripts = "\n".join(each.scripts_in_use for each in found)
        with as_checkpoint_error():
            if reason := await way_out(self.workspace, self._command, scripts):
                raise _NotComparable(reason)

    @asynccontextmanager
    async def _scratch(self, snapshot: Snapshot, pipeline: Pipeline) -> AsyncIterator[_Scratch]:
        """Raises _NotComparable for whatever goes wrong with the copy, also in the block."""
        began = self.progress.before.taken_ns
        try:
            await self._require_containment(snapshot)
            async with isolated_copy(self.workspace, snapshot, self._command, began) as copy:
                stages = [replace(s, command=copy.relocate(s.command)) for s in pipeline.stages]
                try:
                    yield _Scratch(copy.workspace, replace(pipeline, stages=stages))
                finally:
                    self._written_through.update(
                        await trio.to_thread.run_sync(copy.written_through)
                    )
            return
        except* HiError as group:
            reason = str(first_in(group))
        raise _NotComparable(reason)


def _loss(before: str, after: str, found: Review) -> str | None:
    """How two runs' outputs show that tests were dropped, if they do."""
    if (count := count_tests(after)) < (old_count := count_tests(before)):
        return f"only {count} of the {old_count} old tests still run"
    # Tests of code that was yet to be written could not be loaded, so the old count lacks them.
    if before and found.adds_a_skip and count_skipped(after) > count_skipped(before):
        return "the code under test skips tests"
    if before and count_cut_short(after) > count_cut_short(before):
        return "the code under test ends its tests early"
    return None


def _mark_as_newest(root: Path, progress: Progress) -> None:
    """A snapshot has no times. Without them make would trust objects built from the old code."""
    for path, _, new in progress.changes:
        if new and roles.is_code(path):
            with as_checkpoint_error():
                os.utime(root / path, follow_symlinks=False)


def _is_as_green(trial: CheckResult, result: CheckResult) -> bool:
    has_run_tests = ran_tests(trial.output) or not ran_tests(result.output)
    return trial.outcome is Outcome.PASSED and has_run_tests


def _edits_among(reverts: list[Revert]) -> list[Revert]:
    return [each for each in reverts if not each.is_new_test]


def _with_changes(result: CheckResult, reverts: list[Revert], note: str) -> CheckResult:
    paths = tuple(each.path for each in reverts)
    return replace(result, changed_tests=paths, tests_diff=diff_of(reverts), note=note)


def _blamed(result: CheckResult, reverts: list[Revert], note: str) -> CheckResult:
    return _with_changes(replace(result, outcome=Outcome.TESTS_CHANGED), reverts, note)


def _failed(result: CheckResult, note: str) -> CheckResult:
    return replace(result, outcome=Outcome.FAILED, note=note)
