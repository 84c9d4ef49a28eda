"""Runs Codex CLI or Claude Code against hi-local, both in a network namespace with only loopback.

    python -m tests.local.agents AGENT MODEL.gguf HOME [THE AGENT'S OPTIONS]

It prints the agent's output and the server's metrics as JSON, or nothing if it cannot run here.
"""

import json
import os
import subprocess
import sys

from benchmarks.startup_others import invocation, prepare
from tests.local.serving import serving

KEY = "key-for-a-test-1"
WEB_SEARCH = "(hi-local: warning: leaving out the tool `web_search`.*\n)?"


def main(name, model, home, *options):
    if not prepare([sys.executable, "-m", "tests.local.agents", *sys.argv[1:]]):
        return
    with serving(model, "--threads", 1, "--api-key", KEY, log=WEB_SEARCH) as server:
        _, command, env = invocation(name, server.root, KEY, "What is six times seven?")
        if name == "codex":
            at = command.index("-m")
            command[at : at + 2] = "-c", 'model_providers.mock.env_key="KEY"'
        done = subprocess.run(
            [*command, *options],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, "KEY": KEY, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=600,
            check=True,
        )
        metrics = server.http.get("/metrics", headers={"x-api-key": KEY}).text
        print(json.dumps({"output": done.stdout, "metrics": metrics}))


if __name__ == "__main__":
    main(*sys.argv[1:])
