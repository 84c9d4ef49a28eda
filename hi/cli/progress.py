"""How `hi-local` shows a pull on stderr: as bars for a person, or as lines for a program."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from hi.local.progress import Meter, Progress
from hi.ui.screen import inert

_REDRAW_SECONDS = 0.1
# A log file keeps every drawing of a bar.
_LOG_SECONDS = 10


def tell(message: str) -> None:
    print(f"hi-local: {inert(message)}", file=sys.stderr, flush=True)


class Bars(Progress):
    def note(self, doing: str) -> None:
        tell(doing)

    @contextmanager
    def task(self, doing: str, unit: str = "") -> Iterator[Meter]:
        from tqdm import tqdm

        bar = None

        def draw(done: int, total: int) -> None:
            nonlocal bar
            if bar is None:
                bar = tqdm(
                    desc=inert(doing),
                    initial=done,
                    total=total,
                    unit="B" if unit == "bytes" else f" {unit}",
                    unit_scale=True,
                    mininterval=_REDRAW_SECONDS if sys.stderr.isatty() else _LOG_SECONDS,
                )
                stack.callback(bar.close)
            bar.update(done - bar.n)

        with ExitStack() as stack:
            yield draw


class JsonLines(Progress):
    def note(self, doing: str) -> None:
        _write(doing=doing)

    @contextmanager
    def task(self, doing: str, unit: str = "") -> Iterator[Meter]:
        due = 0.0

        def measure(done: int, total: int) -> None:
            nonlocal due
            if (now := time.monotonic()) >= due or done == total:
                due = now + _REDRAW_SECONDS
                _write(doing=doing, done=done, total=total, unit=unit)

        self.note(doing)
        yield measure


def _write(**fields: object) -> None:
    print(json.dumps(fields), file=sys.stderr, flush=True)
