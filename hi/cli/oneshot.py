"""Wires up one turn from the arguments, and turns however it ends into an exit status."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from hi.agent.events import Emit, Event
from hi.agent.report import Report
from hi.agent.style import StyleName, Task
from hi.agent.turn import Agent, TurnResult, TurnSettings
from hi.cli.signals import run_until_signalled
from hi.cli.stdin import read_piped_input
from hi.config.model import choose_model
from hi.errors import HiError, UsageError
from hi.llm.connect import open_provider
from hi.llm.errors import ProviderError
from hi.llm.local import PullFailed
from hi.tools.builtin import BUILTIN_TOOLS
from hi.ui.oneshot import OneShotView
from hi.ui.screen import Screen
from hi.workspace.checks import Check
from hi.workspace.pipelines import Stage, detect_pipeline
from hi.workspace.workspace import Workspace, open_workspace


def run(args: Namespace) -> int:
    env = dict(os.environ)
    out, err = (Screen(_forgiving(stream), env) for stream in (sys.stdout, sys.stderr))
    view = OneShotView(out, err, quiet=args.quiet)
    report = Report()

    def emit(event: Event) -> None:
        report.observe(event)
        view.show(event)

    async def work() -> None:
        result = await _run_turn(args, env, emit, report)
        if result.check:
            report.check = result.check.outcome
        view.show_result(result)
        if result.problem:
            raise HiError(result.problem)

    try:
        # At once, so that a bad path costs no tokens and an old report is not taken for this one.
        _save("", args.report)
        failure = run_until_signalled(work)
        view.show_usage()
        _conclude(failure, report, view)
        _save(report.to_json(), args.report)
    except HiError as error:
        _conclude(error, report, view)
    return report.exit_status


async def _run_turn(
    args: Namespace, env: Mapping[str, str], emit: Emit, report: Report
) -> TurnResult:
    task = await _read_task(" ".join(args.task).strip(), emit)
    model = choose_model(
        env, provider=args.provider, model=args.model, base_url=args.base_url, api_key=args.api_key
    )
    report.model = model.name
    settings = TurnSettings(
        max_steps=args.max_steps,
        style=None if args.style == "auto" else StyleName(args.style),
        max_verify=args.max_verify,
        verify_timeout=args.verify_timeout,
    )
    async with open_workspace(_current_folder(), env) as workspace:
        # Before the provider, which may have gigabytes to download.
        check = await _prepare_check(args, workspace)
        async with open_provider(model, env, progress=not args.quiet) as provider:
            agent = Agent(model.name, provider, workspace, BUILTIN_TOOLS, check, settings, emit)
            return await agent.run_turn(task)


async def _read_task(text: str, emit: Emit) -> Task:
    piped = await read_piped_input(emit)
    if not (text or piped):
        raise UsageError('no task given; try: hi --auto-verify "fix the failing tests"')
    return Task(text, piped) if text else Task(piped.strip())


async def _prepare_check(args: Namespace, workspace: Workspace) -> Check | None:
    if args.auto_verify:
        check = Check(workspace, detect_pipeline(workspace))
    elif args.verify is None:
        return None
    elif args.verify.strip():
        check = Check(workspace, [Stage(args.verify)])
    else:
        raise UsageError("--verify was given an empty command, which would always pass")
    await check.prepare()
    return check


def _conclude(failure: HiError | None, report: Report, view: OneShotView) -> None:
    report.exit_status = failure.exit_status if failure else 0
    if failure is None:
        return
    report.error = str(failure)
    if isinstance(failure, ProviderError):
        report.provider_error_kind = failure.kind
    if not (isinstance(failure, PullFailed) and failure.was_shown):
        view.show_error(str(failure))


def _save(report: str, path: Path | None) -> None:
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(report, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from None


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists") from None


def _forgiving(stream: TextIO | None) -> TextIO:
    """`stream`, made to take any text. Python gives None for one that was closed at start."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream or io.StringIO()
