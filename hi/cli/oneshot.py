"""Wires up one turn from the arguments, and turns however it ends into an exit status."""

import io
import json
import os
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import TextIO

from hi.agent.events import Event
from hi.agent.launch import Launcher
from hi.agent.report import Report
from hi.agent.task import make_task
from hi.cli.logs import start_logging
from hi.cli.signals import run_until_signalled
from hi.cli.stdin import read_piped_input
from hi.config.choice import NothingChosen
from hi.config.keys import Keys
from hi.config.options import Options
from hi.errors import HiError, UsageError
from hi.llm.local import PullFailed
from hi.ui.json_events import JsonEvent, JsonView, plain
from hi.ui.oneshot import OneShotView
from hi.ui.questions import Questions
from hi.ui.screen import Screen


class OneShot:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._env = dict(os.environ)
        self._keys = Keys()
        self._report = Report()
        self._out = Screen(_forgiving(sys.stdout), self._env, self._keys)
        self._err = Screen(_forgiving(sys.stderr), self._env, self._keys)
        self._questions = Questions.if_possible(self._err)
        self._view: OneShotView | JsonView = (
            JsonView(self._print_json, self._keys)
            if args.output == "json"
            else OneShotView(self._out, self._err, quiet=args.quiet)
        )

    def run(self) -> int:
        try:
            # At once, so that a bad path costs no tokens and an old report is not taken for this.
            _save("", self._args.report)
            failure = run_until_signalled(self._work)
            self._view.show_usage()
            self._conclude(failure)
            report = plain(self._report.as_json(), self._keys)
            _save(json.dumps(report, indent=2) + "\n", self._args.report)
        except HiError as error:
            self._conclude(error)
        return self._report.exit_status

    async def _work(self) -> None:
        args = self._args
        options = Options(**{each.name: getattr(args, each.name) for each in fields(Options)})
        launcher = Launcher(_current_folder(), self._env, options, self._keys, self._emit)
        start_logging(self._env, self._err)
        await launcher.load(self._questions.consent if self._questions else None)
        if args.list_models:
            await self._list_models(launcher)
            return

        piped = await read_piped_input(self._emit)
        has_task = bool(args.task or piped)
        if args.approve and not has_task:
            return
        if await self._set_up_if_new(launcher) and not has_task:
            self._err.line('Now try: hi --auto-verify "fix the failing tests"')
            return
        task = make_task(args.task, piped, launcher.root, launcher.warn)
        async with launcher.open_agent(progress=not args.quiet) as agent:
            result = self._report.result = await agent.run_turn(task)
        self._view.show_result(result)
        result.raise_if_failed()

    async def _set_up_if_new(self, launcher: Launcher) -> bool:
        if self._questions is None or launcher.options.config:
            return False
        try:
            launcher.chooser().chain(warn=lambda text: None)
        except NothingChosen:
            from hi.ui.first_run import FirstRun

            await FirstRun(launcher, self._questions).run()
            await launcher.load(self._questions.consent)
            return True
        return False

    async def _list_models(self, launcher: Launcher) -> None:
        model = launcher.chooser().endpoint()
        if model.base_url is None:
            raise UsageError("hi's own engine runs any model that `hi-local pull` can fetch")
        async with launcher.connect(model) as provider:
            for info in await provider.list_models():
                if self._args.output == "json":
                    self._print_json({"type": "model", "name": info.name, "context": info.context})
                else:
                    self._out.line(info.name)

    def _emit(self, event: Event) -> None:
        self._report.observe(event)
        self._view.show(event)

    def _print_json(self, event: JsonEvent) -> None:
        self._out.write_exactly(json.dumps(event) + "\n")
        if event["type"] == "error":
            self._err.line(f"hi: error: {event['message']}", "red")

    def _conclude(self, failure: HiError | None) -> None:
        self._report.close(failure)
        was_shown = isinstance(failure, PullFailed) and failure.was_shown
        if failure and not (was_shown and self._args.output == "text"):
            self._view.show_error(str(failure))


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
