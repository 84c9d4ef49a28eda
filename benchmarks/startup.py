"""`make startup`: what hi spends before its first model request, beside other agents.

The commands take turns, each run in a new process, and each ratio is the median of the rounds'
ratios. Exits 1 if hi misses a target. Linux only.
"""

import argparse
import os
import queue
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import trustme

from benchmarks import startup_others

MOST_CPU, MOST_MEMORY = 1.5, 50

_TASK = "say hello"
_KEY = "sk-for-the-mock-0000"
_MODEL_PATHS = ("/chat/completions", "/responses", "/messages")
_PATIENCE_SECONDS = 60
_EXAMPLE_CONFIG = Path(__file__).parents[1] / "docs" / "config.example.toml"
_IMPORTS = "import trio, httpx"
# httpx imports its own command line if it finds click and rich. hi itself needs no rich.
_BARE_IMPORTS = f"import sys; sys.modules['click'] = None; {_IMPORTS}"


class Cost(NamedTuple):
    cpu: float
    """Milliseconds, user and system."""
    memory: float
    """MiB."""


@dataclass(frozen=True)
class Subject:
    label: str
    command: Sequence[str | Path]
    env: Mapping[str, str] = field(default_factory=dict)
    asks_model: bool = True
    has_target: bool = False


class Mock(ThreadingHTTPServer):
    """Lists one model, and holds back its answer to a model request until `arrivals` is done."""

    def __init__(self, arrivals: queue.Queue[None], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.arrivals = arrivals
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """Every client is killed in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Mock

    def do_GET(self) -> None:
        body = b'{"data": [{"id": "m"}]}'
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.partition("?")[0].endswith(_MODEL_PATHS):
            self.server.arrivals.put(None)
            self.server.arrivals.join()
        self.send_error(404)

    def log_message(self, *_: object) -> None:
        pass


def measure(subject: Subject, folder: Path, arrivals: queue.Queue[None]) -> Cost:
    # Nothing else of the environment, so no key or proxy of the user's is in play.
    env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), **subject.env}
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            subject.command,
            cwd=folder / "project",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        cost = _at_request(process, arrivals) if subject.asks_model else _at_exit(process)
        if cost is None:
            output.seek(0)
            sys.exit(f"{subject.label} failed:\n{output.read()}")
    return cost


def _at_exit(process: subprocess.Popen[bytes]) -> Cost | None:
    _, status, usage = os.wait4(process.pid, 0)
    # The peak memory that wait4 gives starts from this process's own, so it says nothing.
    return None if status else Cost((usage.ru_utime + usage.ru_stime) * 1000, 0)


def _at_request(process: subprocess.Popen[bytes], arrivals: queue.Queue[None]) -> Cost | None:
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(queue.Empty):
                arrivals.get(timeout=0.5)
                os.killpg(process.pid, signal.SIGSTOP)
                return Cost(*map(sum, zip(*map(_cost_so_far, _tree(process.pid)), strict=True)))
        return None
    finally:
        for pid in _tree(process.pid) if process.returncode is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
        # An agent may make several requests at once. None must count for the next run.
        time.sleep(0.05)
        while arrivals.unfinished_tasks:
            with suppress(queue.Empty):
                arrivals.get_nowait()
            arrivals.task_done()


def _tree(root: int) -> list[int]:
    parents = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(entry.name)] = int(_stat(int(entry.name))[1])
    tree = [root]
    for each in tree:
        tree += [pid for pid, parent in parents.items() if parent == each]
    return tree


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on, which is the one after the name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _cost_so_far(pid: int) -> Cost:
    try:
        # What clock_getcpuclockid(3) gives. Unlike schedstat, it counts threads that have ended.
        own = time.clock_gettime(~pid << 3 | 2)
        reaped = sum(map(int, _stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
        peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
    except OSError:
        return Cost(0, 0)
    return Cost((own + reaped) * 1000, int(peak[0]) / 1024 if peak else 0)


def subjects(folder: Path, arrivals: queue.Queue[None], others: Sequence[str]) -> list[Subject]:
    """The first is the baseline."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(str(folder / "ca.pem"))
    plain, secure = Mock(arrivals).url, Mock(arrivals, tls).url

    def hi(label: str, config: str | None, *flags: str) -> Subject:
        settings = Path(tempfile.mkdtemp(dir=folder))
        if config:
            (settings / "hi").mkdir()
            (settings / "hi" / "config.toml").write_text(config)
        env = {"XDG_CONFIG_HOME": str(settings), "HI_API_KEY": _KEY}
        command = Path(sys.executable).with_name("hi"), *flags, _TASK
        return Subject(label, command, env, has_target=True)

    def example(url: str) -> str:
        mock = f'[profiles.mock]\nprovider = "openai"\nmodel = "m"\nbase_url = "{url}/v1"\n'
        # Not SSL_CERT_FILE, which would spare hi the system's own authorities.
        text = _EXAMPLE_CONFIG.read_text()
        return text.replace("[proxy]\n", f'[proxy]\nca_file = "{folder}/ca.pem"\n') + mock

    return [
        Subject(f"`{_IMPORTS}`", (sys.executable, "-c", _BARE_IMPORTS), asks_model=False),
        Subject("The same, with click and rich", (sys.executable, "-c", _IMPORTS), {}, False),
        hi("hi", None, "--base-url", f"{plain}/v1", "-m", "m"),
        hi("hi, with a config", example(plain), "-p", "mock"),
        hi("hi, with a config, over TLS", example(secure), "-p", "mock"),
        *(Subject(*startup_others.invocation(name, plain, _KEY, _TASK)) for name in others),
    ]


def report(subject: Subject, costs: Sequence[Cost], baselines: Sequence[Sequence[Cost]]) -> bool:
    """Prints a row of the table, and returns whether it meets its targets."""
    strict, loose = (
        [a.cpu / b.cpu for a, b in zip(costs, each, strict=True)] for each in baselines
    )
    low, ratio, high = quantiles(strict)
    cpu, memory = map(median, zip(*costs, strict=True))
    is_met = not subject.has_target or (ratio <= MOST_CPU and memory <= MOST_MEMORY)
    target = f"{MOST_CPU}, {MOST_MEMORY} MiB" if subject.has_target else ""
    cells = (
        subject.label,
        f"{cpu:.0f}",
        f"{ratio:.2f} ({low:.2f} to {high:.2f})",
        f"{median(loose):.2f}",
        f"{memory:.0f}" if memory else "",
        target + ("" if is_met else ": MISSED"),
    )
    print(f"| {' | '.join(cells)} |")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--alone", action="store_true", help="leave out the other agents")
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("this reads /proc, so it needs Linux")
    if args.rounds < 2:
        parser.error("--rounds must be 2 or more")
    others = [] if args.alone else startup_others.prepare(sys.orig_argv)

    arrivals: queue.Queue[None] = queue.Queue()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "home").mkdir()
        subprocess.run(["git", "init", "--quiet", folder / "project"], check=True)
        chosen = subjects(folder, arrivals, others)
        # One more round, in which bytecode is compiled and each agent sets up its home folder.
        _, *rounds = [
            [measure(each, folder, arrivals) for each in chosen] for _ in range(args.rounds + 1)
        ]

    columns = list(zip(*rounds, strict=True))
    print(f"\nPython {sys.version.split()[0]}, {args.rounds} rounds\n")
    print("| Command | CPU, ms | Ratio (quartiles) | To the second row | Peak MiB | At most |")
    print("|---" * 6 + "|")
    met = [report(*each, columns[:2]) for each in zip(chosen, columns, strict=True)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
