"""hi against Ollama, which by default cuts a long prompt to a small window and says nothing."""

import subprocess

import httpx
import pytest

from tests.agent.helpers import Hi, fill, the_error
from tests.programs.running import free_port, is_listening, program, running

DEFAULT_WINDOW, MODEL_LENGTH = 4096, 8192
QUESTION = "What is the capital of France? Answer in one word."


@pytest.fixture(scope="module")
def ollama(smol, tmp_path_factory):
    command, port = program("ollama", pinned=True), free_port()
    folder = tmp_path_factory.mktemp("ollama")
    env = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "HOME": str(folder)}
    env["OLLAMA_MODELS"] = str(folder / "models")
    # Its threads spin while they wait for each other, which on a busy machine takes far longer.
    parameters = "PARAMETER temperature 0\nPARAMETER num_thread 1\n"
    fill(folder, {"Modelfile": f'FROM "{smol("Q8_0")}"\n{parameters}'})
    with running([command, "serve"], folder, lambda: is_listening(port), **env):
        subprocess.run([command, "create", "smol"], cwd=folder, env=env, check=True, timeout=120)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def hi(ollama, project, env, tmp_path):
    choice = {"HI_PROVIDER": "ollama", "HI_BASE_URL": ollama, "HI_MODEL": "smol"}
    return Hi(project, env | choice, tmp_path / "report.json")


def through_v1(ollama):
    return "--provider", "openai", "--base-url", f"{ollama}/v1", "-m", "smol"


@pytest.mark.parametrize("is_native", [True, False])
def test_an_answer_is_made_in_the_models_whole_window(hi, ollama, is_native):
    unload = {"model": "smol", "keep_alive": 0}
    httpx.post(f"{ollama}/api/generate", json=unload, trust_env=False).raise_for_status()
    done = hi(*() if is_native else through_v1(ollama), "--max-tokens", "200", QUESTION)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout
    assert hi.report["input_tokens"] > 10 and hi.report["output_tokens"] > 1
    (loaded,) = httpx.get(f"{ollama}/api/ps", trust_env=False).json()["models"]
    assert loaded["context_length"] == MODEL_LENGTH


def test_its_model_is_listed(hi):
    assert hi("--list-models").stdout == "smol:latest\n"


@pytest.mark.slow
def test_a_prompt_over_the_default_window_is_read_whole(hi, ollama):
    words = DEFAULT_WINDOW + 100
    with hi.start(*through_v1(ollama), "--max-tokens", "1", "word " * words) as process:
        process.communicate(timeout=900)
    assert hi.report["input_tokens"] > words


@pytest.mark.parametrize("is_native", [True, False])
def test_a_prompt_over_the_models_length_is_an_overflow(hi, ollama, is_native):
    the_error(hi(*() if is_native else through_v1(ollama), "-q", "word " * MODEL_LENGTH), 1)
    assert hi.report["provider_error_kind"] == "overflow"


def test_refused_tools_are_an_error(hi):
    assert "does not support tools" in the_error(hi("-q", "--style", "tools", QUESTION), 1)
    assert hi.report["provider_error_kind"] == "unsupported"


def test_an_image_is_not_sent_to_a_model_that_cannot_see(hi, project):
    fill(project, {"shot.png": b"\x89PNG\r\n\x1a\n pixels"})
    assert "cannot see images" in the_error(hi("-q", "@shot.png", "What is this?"), 1)
