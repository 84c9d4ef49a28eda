"""The agents that `make startup` prints beside hi. They run only where no route leads out."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hi.config.paths import cache_dir

_PACKAGES = {
    "codex": ("Codex CLI", "@openai/codex", "0.177.4"),
    "claude": ("Claude Code", "@anthropic-ai/claude-code", "2.1.358"),
}
_ISOLATED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
_NAMESPACE_LEFT = "HI_STARTUP_NAMESPACE_LEFT"


def prepare(argv: Sequence[str]) -> list[str]:
    """The agents that can run. To run any, this starts `argv` anew in a namespace with loopback."""
    namespace = str(Path("/proc/self/ns/net").readlink())
    if os.environ.get(_NAMESPACE_LEFT, namespace) == namespace:
        if reason := _obstacle():
            print(f"leaving out the other agents: {reason}", file=sys.stderr)
            return []
        os.execvpe(_ISOLATED[0], [*_ISOLATED, *argv], os.environ | {_NAMESPACE_LEFT: namespace})
    return list(_PACKAGES)


def invocation(name: str, url: str, key: str, task: str) -> tuple[str, list[str], dict[str, str]]:
    """A label, a command and its variables, with telemetry and updates off."""
    title, _, version = _PACKAGES[name]
    program = str(_prefix(name) / "node_modules" / ".bin" / name)
    if name == "codex":
        settings = (
            'model_provider="mock"',
            f'model_providers.mock={{name="mock",base_url="{url}/v1",wire_api="responses"}}',
            "analytics.enabled=false",
            "feedback.enabled=false",
            "features.plugins=false",
            "check_for_update_on_startup=false",
        )
        flags = [word for each in settings for word in ("-c", each)]
        return f"{title} {version}", [program, "exec", *flags, "-m", "m", task], {}
    env = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }
    return f"{title} {version}", [program, "-p", task], env


def _obstacle() -> str | None:
    """Installs the agents, unless something stands in the way of running them."""
    for program in ("npm", "unshare", "ip"):
        if not shutil.which(program):
            return f"{program} is not installed"
    trial = subprocess.run([*_ISOLATED, "true"], capture_output=True, text=True)
    if trial.returncode:
        return f"cannot make a network namespace: {trial.stderr.strip()}"
    for name, (_, package, version) in _PACKAGES.items():
        if not (done := _prefix(name) / "installed").exists():
            options = "--prefix", str(_prefix(name)), "--no-audit", "--no-fund"
            command = "npm", "install", *options, f"{package}@{version}"
            if subprocess.run(command, stdout=sys.stderr).returncode:
                return f"npm could not install {package}"
            done.touch()
    return None


def _prefix(name: str) -> Path:
    return cache_dir(os.environ) / "bench" / f"{name}-{_PACKAGES[name][2]}"
