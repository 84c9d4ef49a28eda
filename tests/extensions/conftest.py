import pytest

from tests.extensions.helpers import Asked


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return (tmp_path / "home").resolve()


@pytest.fixture
def env(env, home, tmp_path):
    return env | {"HOME": str(home), "XDG_CACHE_HOME": str(tmp_path / "cache")}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def consent():
    return Asked()
