"""What is particular to Ollama: above all, that no prompt is cut without a word."""

import pytest

from hi.config.model import Effort
from hi.llm.errors import ErrorKind
from hi.llm.messages import Message
from hi.llm.provider import ModelInfo
from tests.llm.services import Ollama
from tests.llm.services.base import WINDOW
from tests.llm.services.client import connect


@pytest.fixture
def service(start):
    return start(Ollama)


def prompt(service, tokens):
    return Message.user("x" * service.characters_per_token * tokens)


def window(heard):
    return heard.body["options"]["num_ctx"]


@pytest.mark.parametrize(
    ("length", "configured", "expected"),
    [(WINDOW, None, 32768), (8192, None, 8192), (WINDOW, 50000, 50000)],
)
async def test_the_window_is_always_set_and_cutting_forbidden(
    service, length, configured, expected
):
    service.length = length
    service.will("ok")
    async with connect(service, context_window=configured) as client:
        await client.ask()
    assert window(service.last) == expected
    assert (service.last.body["truncate"], service.last.body["shift"]) == (False, False)


@pytest.mark.parametrize("characters_per_token", [1, 4])
async def test_the_window_grows_for_a_long_prompt(service, characters_per_token):
    service.characters_per_token = characters_per_token
    service.will("ok")
    async with connect(service) as client:
        await client.ask(prompt(service, 40000))
    assert 40000 < window(service.last) <= WINDOW


@pytest.mark.parametrize(("length", "configured"), [(8192, None), (WINDOW, 8192)])
async def test_a_prompt_that_cannot_fit_is_overflow(service, length, configured):
    service.length = length
    async with connect(service, retries=True, context_window=configured) as client:
        error = await client.fail(prompt(service, 9000))
    assert (error.kind, error.limit) == (ErrorKind.OVERFLOW, 8192)


@pytest.mark.parametrize(("effort", "thinks"), [(Effort.OFF, False), (Effort.HIGH, True)])
async def test_effort_turns_thinking_on_and_off(service, effort, thinks):
    service.will("ok")
    async with connect(service, effort=effort) as client:
        await client.ask()
    assert bool(service.last.body["think"]) is thinks


async def test_a_model_that_cannot_think_still_answers_and_the_user_is_told(service):
    service.capabilities = ("completion", "tools")
    service.will("ok")
    async with connect(service, effort=Effort.HIGH) as client:
        await client.ask()
    assert "think" not in service.last.body
    assert client.losses


async def test_a_model_is_described_from_what_the_server_shows(service):
    service.capabilities = ("completion",)
    async with connect(service) as client:
        info = await client.provider.describe()
    assert info == ModelInfo(service.model, 8190735360, WINDOW, tools=False)


async def test_a_window_that_had_to_grow_stays_grown(start):
    service = start(Ollama, characters_per_token=1)
    service.will("ok", "ok")
    async with connect(service) as client:
        await client.ask(prompt(service, 40000))
        await client.ask(prompt(service, 40000))
    assert [each.body["options"]["num_ctx"] for each in service.requests] == [32768, 65536, 65536]
