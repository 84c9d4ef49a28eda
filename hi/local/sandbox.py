"""Runs a chat template, which is a stranger's program, in a process of its own.

Jinja's sandbox keeps a template from reaching Python, but not from `10 ** 10 ** 10` or
`"x".center(10 ** 12)`. Only the kernel can stop those, so it bounds the worker's time and memory.
The two sides speak lines of JSON.
"""

import json
import resource
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hi.local.request import RequestError

MAX_CPU_SECONDS = 5  # a real template takes a tenth of a second for a thousand messages
MAX_MEMORY_BYTES = 1 << 30
MAX_PROMPT_CHARACTERS = 64 << 20


class TemplateError(RequestError):
    """The template refused a conversation, or failed on it."""


class TemplateLimitError(TemplateError):
    """The template ran out of time or memory."""


class InvalidTemplateError(TemplateError):
    """The template is not Jinja."""


class Sandbox:
    """Safe to call from any thread. The worker ends with this object, or with this process."""

    def __init__(self, cpu_seconds: float = MAX_CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],  # -P: import nothing from the current folder
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the server
        )
        self._stop = weakref.finalize(self, _end, self._worker)

    def render(self, source: str, variables: Mapping[str, object]) -> str:
        """What transformers would make of them. Raises TemplateError."""
        job = json.dumps([self._cpu_seconds, source, variables]).encode() + b"\n"
        with self._lock:
            if self._worker.poll() is not None:
                self._stop()
                self._start()
            assert self._worker.stdin and self._worker.stdout
            with suppress(BrokenPipeError):
                self._worker.stdin.write(job)
                self._worker.stdin.flush()
            if not (line := self._worker.stdout.readline()).endswith(b"\n"):
                self._stop()
                line = b'["time", ""]' if self._worker.returncode == -signal.SIGPROF else b"[]"
        match json.loads(line):
            case ["text", str(text)]:
                return text
            case ["invalid", why]:
                raise InvalidTemplateError(f"the chat template is not valid: {why}")
            case ["failed", why]:
                raise TemplateError(f"the model's chat template says: {why}")
            case ["time", _]:
                raise TemplateLimitError(f"the chat template ran for over {self._cpu_seconds} s")
        raise TemplateLimitError("the chat template ran out of memory")


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


def _work() -> None:
    with suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be set
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for line in sys.stdin.buffer:
        cpu_seconds, source, variables = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # its signal ends the process
        print(json.dumps(_answer(source, variables)), flush=True)


def _answer(source: str, variables: dict[str, Any]) -> tuple[str, str]:
    try:
        text = _compile(source).render(variables)
    except jinja2.TemplateSyntaxError as error:
        return "invalid", f"line {error.lineno}: {error.message}"
    except MemoryError:
        return "memory", ""
    except Exception as error:  # a template is a program, and can fail as any program can
        return "failed", str(error)[:1000]
    return ("text", text) if len(text) <= MAX_PROMPT_CHARACTERS else ("memory", "")


@cache
def _compile(source: str) -> jinja2.Template:
    # Templates are written for transformers, so these are its settings and helpers.
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    return environment.from_string(source, {"raise_exception": _refuse, "strftime_now": _now})


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


if __name__ == "__main__":
    _work()
