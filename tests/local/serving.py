"""Runs the real `hi-local` command."""

import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import openai

from tests.agent.helpers import BIN, eventually

HI_LOCAL = str(BIN / "hi-local")


def hi_local(*args, env=None):
    return subprocess.run([HI_LOCAL, *map(str, args)], capture_output=True, text=True, env=env)


def assert_one_error_line(done, pattern, status=1):
    assert re.fullmatch(f"hi-local: error: .*{pattern}.*\n", done.stderr), done.stderr
    assert (done.returncode, done.stdout) == (status, "")


def wait_until(condition):
    assert eventually(condition, seconds=60)


@dataclass
class Server:
    process: subprocess.Popen
    address: str

    @property
    def client(self):
        return openai.OpenAI(base_url=self.address, api_key="none", max_retries=0)

    def chat(self, text="hi", **options):
        messages = [{"role": "user", "content": text}]
        return self.client.chat.completions.create(model="any", **{"messages": messages, **options})

    def health(self):
        return httpx.get(self.address.removesuffix("v1") + "health").json()


@contextmanager
def serving(*args):
    """A server on a free port. It must end cleanly, having printed nothing but its address."""
    command = [HI_LOCAL, "serve", "--port", "0", *map(str, args)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            match = re.search(r"serving .* at (\S+)", line)
            assert match, line + process.stderr.read()
            yield Server(process, match[1])
        finally:
            process.terminate()
        assert process.stderr.read() == ""
