from contextlib import ExitStack

import pytest

from tests.llm.services import PROTOCOLS
from tests.llm.services.base import serving


@pytest.fixture
def start():
    """Starts a service of a given class. A malformed request to it fails the test."""
    started = []

    def start(kind, **traits):
        started.append(stack.enter_context(serving(kind(**traits))))
        return started[-1]

    with ExitStack() as stack:
        yield start
    assert [fault for service in started for fault in service.faults] == []


@pytest.fixture(params=PROTOCOLS)
def service(request, start):
    return start(request.param)
