import os
from pathlib import Path

import pytest
from hypothesis import settings

from hi.config.paths import cache_dir
from hi.local import store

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
