"""Runs aider on one task of hi-eval, with its test loop on. agents.toml is what calls this.

aider is taken from PATH, or from $AIDER. It may edit the files given as arguments, and is shown the
others, tests included. It reaches only the model's server, and reads none of the user's settings.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# From the names of litellm's errors to hi's kinds. Any other is the server's.
_KINDS = {
    "AuthenticationError": "auth",
    "RateLimitError": "rate_limit",
    "APIConnectionError": "network",
    "BadRequestError": "unsupported",
    "NotFoundError": "unsupported",
    "ContextWindowExceededError": "overflow",
}
_UNATTENDED = """--yes-always --no-pretty --no-fancy-input --no-stream --no-auto-commits
    --no-gitignore --no-analytics --no-check-update --no-show-release-notes
    --no-show-model-warnings --no-detect-urls --no-suggest-shell-commands"""
_CANNOT_RUN = 127
# A small model that starts to repeat itself goes on to the window's end. hi's own bound is lower.
_REPLY_TOKENS = 1536


def main(editable: list[str]) -> int:
    env, model = os.environ, f"openai/{os.environ['HI_MODEL']}"
    if not env["HI_BASE_URL"]:
        print("aider needs a URL: start `hi-local serve`, and give hi-eval its --base-url")
        return _CANNOT_RUN
    if not (aider := shutil.which(env.get("AIDER", "aider"))):
        print("aider is not installed: uv tool install aider-chat")
        return _CANNOT_RUN
    if not shutil.which("timeout"):
        print("the `timeout` program is not installed: brew install coreutils")
        return _CANNOT_RUN
    check = "timeout", env["HI_EVAL_TIMEOUT"], "sh", "-c", env["HI_EVAL_VERIFY"]
    tracked = subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")[:-1]
    with Path(".git/config").open("a") as config, Path(".git/ignored").open("w") as ignored:
        config.write("[core]\nexcludesFile = .git/ignored\n")
        ignored.write(".aider*\n")  # its caches are no part of its work

    with tempfile.TemporaryDirectory() as folder:
        events, models = Path(folder, "events.jsonl"), Path(folder, "models.json")
        settings = Path(folder, "settings.yml")
        bounded = {"name": model, "extra_params": {"max_tokens": _REPLY_TOKENS}}
        settings.write_text(json.dumps([bounded]))
        # Without an entry for the model, aider downloads a list of them.
        models.write_text(json.dumps({model: {"litellm_provider": "openai", "mode": "chat"}}))
        flags = {
            "model": model,
            "model-metadata-file": models,
            "model-settings-file": settings,
            "timeout": 3600,  # hi-eval has its own
            "message": env["HI_EVAL_PROMPT"],
            # aider sets no limit, so an endless loop would cost it the rest of its rounds.
            "test-cmd": shlex.join(check),
            "analytics-log": events,
            "llm-history-file": env["HI_TRANSCRIPT"],
        }
        command = [aider, "--auto-test", *_UNATTENDED.split()]
        command += [f"--{name}={value}" for name, value in flags.items()]
        command += [f"--file={name}" for name in editable]
        command += [f"--read={name}" for name in tracked if name not in editable]
        variables = {
            "HOME": folder,
            "OPENAI_API_BASE": env["HI_BASE_URL"],
            "OPENAI_API_KEY": env["HI_API_KEY"] or "none",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "BROWSER": "true",  # --yes-always also agrees to open its documentation
            "PYTHONUNBUFFERED": "1",
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        output = []
        with subprocess.Popen(command, env=env | variables, **pipes) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                output.append(line)
        logged = events.read_text().splitlines() if events.exists() else []
    report = _report([json.loads(line) for line in logged], "".join(output))
    Path(env["HI_EVAL_REPORT"]).write_text(json.dumps(report))
    was_killed = process.returncode < 0
    has_failed_to_start = process.returncode and not report["steps"]
    return _CANNOT_RUN if was_killed or has_failed_to_start else process.returncode


def _report(events: list[dict], output: str) -> dict:
    sent = [each["properties"] for each in events if each["event"] == "message_send"]
    names = {"input": "prompt", "output": "completion", "total": "total"}
    report = {
        f"{ours}_tokens": sum(each[f"{theirs}_tokens"] for each in sent)
        for ours, theirs in names.items()
    }
    # aider exits with 0 when it gives up on a request.
    errors = list(re.finditer(r"^litellm\.(\w+):.*", output, re.MULTILINE))
    if len(errors) > len(re.findall(r"^Retrying in ", output, re.MULTILINE)):
        last = errors[-1]
        report |= {"error": last[0], "provider_error_kind": _KINDS.get(last[1], "server")}
    return report | {"steps": len(sent)}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
