"""Runs the real `hi-local` command."""

import json
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

import anthropic
import httpx
import openai

from tests.agent.helpers import BIN, eventually

HI_LOCAL = str(BIN / "hi-local")
USER = [{"role": "user", "content": "hi"}]


def hi_local(*args, env=None):
    command = [HI_LOCAL, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


def assert_one_error_line(done, pattern, status=1):
    assert re.fullmatch(f"hi-local: error: .*{pattern}.*\n", done.stderr), done.stderr
    assert (done.returncode, done.stdout) == (status, "")


def wait_until(condition):
    assert eventually(condition, seconds=60)


@dataclass
class Server:
    process: subprocess.Popen | None
    address: str

    @cached_property
    def http(self):
        return httpx.Client(base_url=self.root, trust_env=False, verify=False, timeout=120)

    @property
    def root(self):
        return self.address.removesuffix("/v1")

    @cached_property
    def client(self):
        """Like `anthropic`, it checks each response and event against the SDK's types."""
        return openai.OpenAI(base_url=self.address, **_STRICT)

    @cached_property
    def anthropic(self):
        return anthropic.Anthropic(base_url=self.root, **_STRICT)

    def chat(self, text="hi", **options):
        messages = [{"role": "user", "content": text}]
        return self.client.chat.completions.create(model="any", **{"messages": messages, **options})

    def post(self, route, **body):
        return self.http.post(f"/v1/{route}", content=json.dumps(body))

    def send(self, route, **body):
        """A connection with a request on it, whose answer nobody reads."""
        text = json.dumps(body)
        head = f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nConnection: close"
        head += f"\r\nContent-Length: {len(text)}"
        connection = socket.create_connection(("127.0.0.1", urlsplit(self.address).port))
        connection.sendall(f"{head}\r\n\r\n{text}".encode())
        return connection

    def health(self):
        return self.http.get("/health").json()

    def wait_for(self, **expected):
        """Waits until the scheduler and the cache report these counts."""

        def has_them():
            health = self.health()
            return expected.items() <= (health | health["scheduler"] | health["kv_cache"]).items()

        wait_until(has_them)


_STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}


@contextmanager
def serving(*args, env=None, log=""):
    """A server on a free port. It must end cleanly, having printed its address and `log`."""
    command = [HI_LOCAL, "serve", "--port", "0", *map(str, args)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            line = process.stderr.readline()
            match = re.search(r"serving .* at (\S+)", line)
            assert match, line
            yield Server(process, match[1])
        finally:
            process.send_signal(signal.SIGINT)
        assert re.fullmatch(log, rest := process.stderr.read()), rest


def events_in(response):
    """The JSON of a stream's events. One that is named must be named for its type."""
    events = []
    for block in response.text.removesuffix("\n\n").split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n"))
        if fields.get("data", "[DONE]") != "[DONE]":
            events.append(json.loads(fields["data"]))
            assert fields.get("event") == events[-1].get("type")
    return events
