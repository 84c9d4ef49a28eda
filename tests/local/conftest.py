import os
from contextlib import closing

import pytest

from tests.local.fake_hub import FakeHub


@pytest.fixture
def hub():
    with closing(FakeHub()) as hub:
        yield hub


@pytest.fixture
def hub_env(hub, tmp_path):
    own = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "hf", "XDG_CACHE_HOME": tmp_path / "cache"}
    return {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
