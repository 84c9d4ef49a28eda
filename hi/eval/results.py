"""The folder of an evaluation's results. One process writes it, and may be killed at any moment.

A run counts as done once its run.json is there, which is written last and in one step. runs.jsonl
repeats those files, and is made anew from them whenever the folder is opened.
"""

import fcntl
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from hi.config import storage
from hi.config.keys import Keys
from hi.errors import UsageError
from hi.eval.record import FORMAT_VERSION, Key, Outcome, Record, Result
from hi.eval.run import Run
from hi.eval.task import SET_ASIDE

_ELSEWHERE = "name another folder with --out"


class Results:
    def __init__(self, folder: Path, keys: Keys) -> None:
        self.folder = folder
        self._keys = keys
        self._homes: dict[Key, Path] = {}
        self.records: dict[Key, Record] = {}
        for path in sorted(folder.glob("*/*/*/*/run.json")):
            record = _record_in(path)
            self.records[record.key], self._homes[record.key] = record, path.parent

    def still_to_do(self, runs: Sequence[Run]) -> list[Run]:
        """Raises UsageError if some were made with another version of their task or config."""
        prints = {r.key[:2]: r.fingerprint for r in self.records.values() if r.is_measured}
        for run in runs:
            if prints.get(run.key[:2], run.fingerprint) != run.fingerprint:
                raise UsageError(
                    f"the task {run.task.name} or the config {run.config.name} has changed since "
                    f"its runs in {self.folder}; delete those, or {_ELSEWHERE}"
                )
        done = {key for key, record in self.records.items() if record.is_measured}
        return [run for run in runs if run.key not in done]

    def of(self, runs: Sequence[Run]) -> list[Record]:
        """Those that there are, with their tasks' tags as they are now."""
        return [
            replace(self.records[run.key], tags=list(run.task.settings.tags))
            for run in runs
            if run.key in self.records
        ]

    def add(self, result: Result) -> None:
        """In place of any earlier record of the same run."""
        record, key = result.record, result.record.key
        # Apart, so that one can search all the other transcripts and see none of these.
        group = SET_ASIDE if SET_ASIDE in record.tags else "tasks"
        home = self.folder.joinpath(group, *map(str, key))
        with _writing(home):
            shutil.rmtree(self._homes.get(key, home), ignore_errors=True)
            home.mkdir(parents=True)
            for name, text in result.files.items():
                if text:
                    self.write(home / name, text)
            self.write(home / "run.json", json.dumps(asdict(record), indent=2) + "\n")
            is_repeated = key in self.records
            self.records[key], self._homes[key] = record, home
            if is_repeated:
                self.write_list()
            else:
                with (self.folder / "runs.jsonl").open("a") as lines:
                    lines.write(self._keys.hide(_line(record)))

    def write(self, path: Path, text: str) -> None:
        with _writing(path):
            storage.replace(path, self._keys.hide(text).encode(errors="replace"), 0o644)

    def write_list(self) -> None:
        self.write(self.folder / "runs.jsonl", "".join(map(_line, self.records.values())))


@contextmanager
def open_results(folder: Path, settings: dict[str, Any], keys: Keys) -> Iterator[Results]:
    """Raises UsageError if the runs that are there had other `settings`."""
    path = folder / "eval.json"
    settings = json.loads(keys.hide(json.dumps({"version": FORMAT_VERSION, **settings})))
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists() and any(not each.name.startswith(".") for each in folder.iterdir()):
            raise UsageError(f"{folder} holds files that are not hi-eval's; {_ELSEWHERE}")
        lock = (folder / ".lock").open("ab")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another hi-eval is writing to {folder}") from None
        earlier = _read(path) if path.exists() else settings
        results = Results(folder, keys)
        if any(record.is_measured for record in results.records.values()):
            for name, value in settings.items():
                if (was := earlier.get(name)) != value:
                    raise UsageError(
                        f"the runs in {folder} had {name} {json.dumps(was)}, "
                        f"not {json.dumps(value)}; {_ELSEWHERE}"
                    )
        results.write(path, json.dumps(settings, indent=2) + "\n")
        results.write_list()
        yield results


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _line(record: Record) -> str:
    return json.dumps(asdict(record)) + "\n"


def _read(path: Path) -> dict[str, Any]:
    try:
        table: dict[str, Any] = json.loads(path.read_bytes())
        if table["version"] > FORMAT_VERSION:
            raise UsageError(f"{path} is in format {table['version']}, which needs a newer hi")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise _damaged(path) from None
    return table


def _record_in(path: Path) -> Record:
    table = _read(path)
    known = {each.name: table[each.name] for each in fields(Record) if each.name in table}
    try:
        return replace(Record(**known), outcome=Outcome(table["outcome"]))
    except (ValueError, LookupError, TypeError):
        raise _damaged(path) from None


def _damaged(path: Path) -> UsageError:
    return UsageError(f"{path} is damaged; delete its folder, or {_ELSEWHERE}")
