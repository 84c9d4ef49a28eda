import pytest
import trio

from hi.agent.launch import Launcher
from hi.config.keys import Keys
from hi.config.options import Options
from hi.config.paths import user_config_file


@pytest.fixture
def own_file(env):
    user_config_file(env).parent.mkdir(parents=True)
    return user_config_file(env)


@pytest.fixture
def load(own_file, project, env, events):
    """A Launcher that has read `text` as the user's config. Nothing opens a connection."""

    def load(text=None, variables=None, root=project, **options):
        if text is not None:
            own_file.write_bytes(text if isinstance(text, bytes) else text.encode())
        launcher = Launcher(
            root, env | (variables or {}), Options(**options), Keys(), events.append
        )
        trio.run(launcher.load)
        return launcher

    return load


@pytest.fixture
def chain(load):
    def chain(text="", variables=None, **options):
        launcher = load(text, variables, **options)
        return launcher.chooser().chain(launcher.warn)

    return chain


@pytest.fixture
def choose(chain):
    return lambda *args, **options: chain(*args, **options)[0]
