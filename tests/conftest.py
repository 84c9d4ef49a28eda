import os
from pathlib import Path

import pytest
from hypothesis import settings

from hi.config.keys import Keys
from hi.config.paths import cache_dir
from hi.local import store
from hi.workspace.workspace import open_workspace
from tests.agent.helpers import BIN, Hi
from tests.agent.server import Script, serve

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def smol():
    """SmolLM2-135M in a given format. It is downloaded once, into the user's own model store."""
    cache = cache_dir(os.environ)
    progress = store.Progress(print, bars=False)
    return lambda quant: store.pull(f"HuggingFaceTB/SmolLM2-135M-Instruct:{quant}", cache, progress)


@pytest.fixture(scope="session")
def shared_data():
    """Public vocabularies and templates, which are kept outside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("there is no ../shared/data")
    return folder


def scripted_server():
    script = Script()
    http = serve(script)
    yield script
    http.shutdown()
    http.server_close()
    assert script.faults == []


server = pytest.fixture(scripted_server, name="server")
spare = pytest.fixture(scripted_server, name="spare")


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
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "TMPDIR": str(tmp_path / "temp"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "npm_config_update_notifier": "false",
    }


@pytest.fixture
async def workspace(project, env):
    async with open_workspace(project, env, Keys()) as opened:
        yield opened


@pytest.fixture
def events():
    return []


@pytest.fixture
def hi(server, project, env, tmp_path):
    return Hi(project, env | {"HI_BASE_URL": server.url, "HI_MODEL": "m"}, tmp_path / "report.json")
