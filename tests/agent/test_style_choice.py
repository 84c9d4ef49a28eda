import pytest

from hi.agent.style import StyleName, choose_style
from hi.llm.provider import ModelInfo


@pytest.mark.parametrize(
    "name",
    ["org/SmolLM2-1.7B-Instruct", "SmolLM2-135M", "qwen2.5:0.5b", "gemma-3n-E2B", "a-3b.Q4_0.gguf"],
)
def test_a_name_that_states_a_small_size_gets_lean(name):
    assert choose_style(ModelInfo(name)) is StyleName.LEAN


@pytest.mark.parametrize(
    "name",
    [
        *["Qwen3-30B-A3B", "mixtral-8x7b", "moe-4x3B", "Qwen2.5-7B-1M", "gpt-4.1-1m", "Qwen3-4B"],
        *["claude-sonnet-4", "minimax-m2", "coder-3bit", "1b-labs/large", "hunyuan-a3b"],
    ],
)
def test_any_other_name_gets_tools(name):
    assert choose_style(ModelInfo(name)) is StyleName.TOOLS


def test_what_the_endpoint_states_outranks_the_name():
    assert choose_style(ModelInfo("big-70b", tools=False)) is StyleName.LEAN
    assert choose_style(ModelInfo("unknown", parameters=10**9, tools=True)) is StyleName.LEAN
    assert choose_style(ModelInfo("draft-1b", parameters=8 * 10**9)) is StyleName.TOOLS
