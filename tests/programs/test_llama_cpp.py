"""hi against llama.cpp's server, which speaks three of hi's protocols."""

import json
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from hi.config.model import Model, Wire
from hi.config.schema import Config, RetrySettings
from hi.llm.connect import open_provider
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.messages import Message, Request, Role, ToolResult, ToolSpec
from tests.agent.helpers import Hi, fill, the_error
from tests.programs.running import free_port, program, running

KEY = "right-key-0123456789"
WINDOW = 2048
OTHER_PROTOCOLS = Wire.ANTHROPIC, Wire.RESPONSES
QUESTION = "What is the capital of France? Answer in one word."
READ = ToolSpec(
    "read",
    "Read a file",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)


@pytest.fixture(scope="module")
def base_url(smol, tmp_path_factory):
    port = free_port()
    command = [program("llama-server", pinned=True), "--model", smol("Q8_0"), "--alias", "smol"]
    command += ["--host", "127.0.0.1", "--port", port, "--api-key", KEY, "--offline"]
    # Its threads spin while they wait for each other, which on a busy machine takes far longer.
    command += ["--threads", 1, "--ctx-size", WINDOW, "--parallel", 1, "--temp", 0]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")]

    def has_loaded():
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        running(command, tmp_path_factory.mktemp("llama"), has_loaded),
    ):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(params=[Wire.OPENAI, *OTHER_PROTOCOLS])
def protocol(request):
    return request.param


@pytest.fixture
def hi(protocol, base_url, project, env, tmp_path):
    is_anthropic = protocol is Wire.ANTHROPIC
    provider = "anthropic" if is_anthropic else "llama"
    table = "" if is_anthropic else f'[provider.llama]\nprotocol = "{protocol}"\n'
    table += "" if is_anthropic else f'base_url = "{base_url}"\n'
    fill(tmp_path, {"config/hi/config.toml": f"{table}[retry]\nenabled = false\n"})
    choice = {"HI_PROVIDER": provider, "HI_BASE_URL": base_url, "HI_MODEL": "smol"}
    return Hi(project, env | choice | {"HI_API_KEY": KEY}, tmp_path / "report.json")


@pytest.fixture
async def provider(protocol, base_url):
    model = Model("smol", base_url, protocol, KEY, max_tokens=48)
    async with open_provider(model, Config(retry=RetrySettings(enabled=False)), {}) as provider:
        yield provider


def test_an_answer_comes_with_its_usage(hi):
    done = hi("--style", "lean", "--max-tokens", "200", QUESTION)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout
    assert hi.report["input_tokens"] > 10 and hi.report["output_tokens"] > 1
    assert hi.report["compat_fallbacks_used"] == []


def test_its_model_is_listed(hi):
    assert hi("--list-models").stdout == "smol\n"


async def test_a_reply_that_the_limit_ended_is_known_to_be_cut(provider, events):
    story = Message.user("Write a long story about a dragon.")
    assert (await provider.complete(Request("", (story,), temperature=0), events.append)).is_cut


async def test_the_window_and_the_size_come_from_the_model_list(provider):
    info = await provider.describe()
    assert (info.context, round(info.parameters / 1e6)) == (WINDOW, 135)


def test_a_wrong_key_is_an_auth_error(hi):
    error = the_error(hi("-q", "--api-key", "wrong-key-0123456789", QUESTION), 1)
    assert "check the API key" in error and "wrong-key" not in error
    assert hi.report["provider_error_kind"] == "auth"


async def test_a_long_prompt_is_an_overflow_with_the_limit(provider, events):
    with pytest.raises(ProviderError) as caught:
        await provider.complete(Request("", (Message.user("word " * WINDOW),)), events.append)
    assert (caught.value.kind, caught.value.limit) == (ErrorKind.OVERFLOW, WINDOW)


async def test_a_required_call_is_made_and_its_result_is_taken_back(provider, events):
    task = Message.user("Read note.txt")
    first = await provider.complete(Request("", (task,), (READ,), must_call=True), events.append)
    (call,) = first.message.calls
    assert (call.name, call.arguments) == ("read", {"path": "note.txt"})

    result = Message(Role.USER, (ToolResult(call.id, "word " * 30),))
    request = Request("", (task, first.message, result), (READ,))
    second = await provider.complete(request, events.append)
    assert second.usage.input > first.usage.input + 30
    assert first.usage.input <= second.usage.cached < second.usage.input - 30


@pytest.mark.parametrize(
    "protocol",
    [Wire.OPENAI, *(pytest.param(each, marks=pytest.mark.slow) for each in OTHER_PROTOCOLS)],
)
def test_the_command_runs_a_call_and_takes_a_second_step(hi, project):
    fill(project, {"note.txt": "The meeting is on Tuesday.\n"})
    flags = "--style", "tools", "--tool-mode", "read-only", "--max-steps", "2", "--max-tokens", "48"
    done = hi(*flags, "--output", "json", "Read note.txt")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert any("The meeting is on Tuesday" in json.dumps(each) for each in events), done.stdout
    first, second = (each for each in events if each["type"] == "usage")
    assert second["cached"] >= first["input"]
    assert hi.report["provider_error_kind"] is None
