import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from hi.agent.style import StyleName, Task
from hi.agent.turn import Agent, TurnSettings
from hi.config.model import RemoteModel
from hi.llm.connect import open_provider
from hi.llm.messages import ToolCall
from hi.tools.builtin import BUILTIN_TOOLS
from hi.tools.toolbox import Toolbox
from hi.workspace.checks import Check
from hi.workspace.pipelines import Stage
from hi.workspace.workspace import open_workspace
from tests.agent.helpers import BIN
from tests.agent.server import Script, serve


@pytest.fixture
def server():
    script = Script()
    http = serve(script)
    yield script
    http.shutdown()
    http.server_close()
    assert script.faults == []


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def env(tmp_path):
    """None of the developer's keys, models or proxies, and this environment's pytest and ruff."""
    (tmp_path / "temp").mkdir()
    kept = ("HOME", "CARGO_HOME", "RUSTUP_HOME", "GOROOT", "GOCACHE", "CGO_ENABLED")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "TMPDIR": str(tmp_path / "temp"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "npm_config_update_notifier": "false",
    }


@pytest.fixture
async def workspace(project, env):
    async with open_workspace(project, env) as opened:
        yield opened


@pytest.fixture
async def use(workspace):
    """Calls a tool as a model would."""
    toolbox = Toolbox(workspace, BUILTIN_TOOLS)
    return lambda name, **arguments: toolbox.run(ToolCall("id", name, arguments))


@pytest.fixture
def events():
    return []


@pytest.fixture
async def lean_turn(server, workspace, events):
    """Runs a turn in the lean style, in this process."""

    async def run(task, verify=None, piped="", **settings):
        check = Check(workspace, [Stage(verify)]) if verify else None
        settings = TurnSettings(max_steps=50, style=StyleName.LEAN, **settings)
        async with open_provider(RemoteModel("m", server.url, False, None), {}) as provider:
            agent = Agent("m", provider, workspace, BUILTIN_TOOLS, check, settings, events.append)
            return await agent.run_turn(Task(task, piped))

    return run


@dataclass
class Hi:
    """The real command, in the project's folder, pointed at the scripted server."""

    project: Path
    env: dict
    report_path: Path

    def start(self, *args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [BIN / "hi", "--report", self.report_path, *args]
        return subprocess.Popen(
            command, cwd=self.project, env=self.env, encoding="utf-8", **pipes | options
        )

    def __call__(self, *args, piped="", **options):
        with self.start(*args, stdin=subprocess.PIPE, **options) as process:
            out, err = process.communicate(piped, timeout=120)
        assert "Traceback (most recent call last)" not in (err or "")
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    @property
    def report(self):
        return json.loads(self.report_path.read_text())


@pytest.fixture
def hi(server, project, env, tmp_path):
    return Hi(project, env | {"HI_BASE_URL": server.url, "HI_MODEL": "m"}, tmp_path / "report.json")
