"""Decisions about endpoints, keys, proxies and styles. Nothing here opens a connection."""

import pytest

from hi.agent.style import StyleName, choose_style
from hi.config.model import OPENAI_URL, OPENROUTER_URL, LocalModel, choose_model
from hi.errors import UsageError
from hi.llm.provider import ModelInfo
from hi.llm.proxy import proxy_for

VENDORS = {"OPENROUTER_API_KEY": "router", "OPENAI_API_KEY": "openai"}


@pytest.mark.parametrize(
    ("env", "url", "expected"),
    [
        (VENDORS, None, (OPENROUTER_URL, "router")),
        ({"OPENAI_API_KEY": "openai"}, None, (OPENAI_URL, "openai")),
        ({"OPENAI_API_KEY": "openai", "HI_API_KEY": "own\n"}, None, (OPENROUTER_URL, "own")),
        (VENDORS, OPENAI_URL, (OPENAI_URL, "openai")),
        (VENDORS, "https://openrouter.ai.example/v1", ("https://openrouter.ai.example/v1", None)),
        (VENDORS, "http://openrouter.ai/v1", ("http://openrouter.ai/v1", None)),
        (
            VENDORS | {"HI_BASE_URL": "http://a.test", "HI_API_KEY": "k"},
            None,
            ("http://a.test", "k"),
        ),
        ({"HI_BASE_URL": "http://a.test"}, "http://b.test", ("http://b.test", None)),
    ],
)
def test_a_vendors_key_goes_only_to_that_vendor(env, url, expected):
    model = choose_model(env, model="m", base_url=url)
    assert (model.base_url, model.api_key) == expected


def test_a_gguf_file_means_the_local_engine_unless_a_server_is_named():
    assert choose_model({}, model="a.gguf") == LocalModel("a.gguf")
    assert choose_model({}, model="a.gguf", base_url="http://a.test").base_url == "http://a.test"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({}, "no model"),
        ({"model": "m"}, "no API key"),
        ({"model": "m", "api_key": "secret\nX-Header: 1"}, "line break"),
        ({"model": "m", "provider": "local", "base_url": "http://a.test"}, "--base-url"),
    ],
)
def test_an_unusable_choice_says_what_is_wrong(flags, words):
    with pytest.raises(UsageError, match=words) as failure:
        choose_model({}, **flags)
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *((host, True) for host in ["localhost", "127.0.0.2", "::1", "fd00::5", "10.1.2.3"]),
        *((host, True) for host in ["corp.test", "a.corp.test", "port.test"]),
        *((host, False) for host in ["notcorp.test", "192.0.2.1", "2001:db8::1"]),
    ],
)
def test_loopback_and_no_proxy_bypass_the_proxy(host, is_direct):
    proxy = "socks5h://proxy.test:1080"
    env = {"ALL_PROXY": proxy, "NO_PROXY": "[::1], fd00::/8,10.0.0.0/8,.corp.test,port.test:443"}
    assert proxy_for("https", host, 443, env) == (None if is_direct else proxy)


@pytest.mark.parametrize(
    "name",
    ["org/SmolLM2-1.7B-Instruct", "SmolLM2-135M", "qwen2.5:0.5b", "gemma-3n-E2B", "a-3b.Q4_0.gguf"],
)
def test_a_name_that_states_a_small_size_gets_lean(name):
    assert choose_style(name, ModelInfo()) is StyleName.LEAN


@pytest.mark.parametrize(
    "name",
    [
        *["Qwen3-30B-A3B", "mixtral-8x7b", "moe-4x3B", "Qwen2.5-7B-1M", "gpt-4.1-1m", "Qwen3-4B"],
        *["claude-sonnet-4", "minimax-m2", "coder-3bit", "1b-labs/large", "hunyuan-a3b"],
    ],
)
def test_any_other_name_gets_tools(name):
    assert choose_style(name, ModelInfo()) is StyleName.TOOLS


def test_what_the_endpoint_states_outranks_the_name():
    assert choose_style("big-70b", ModelInfo(tools=False)) is StyleName.LEAN
    assert choose_style("unknown", ModelInfo(parameters=10**9, tools=True)) is StyleName.LEAN
    assert choose_style("draft-1b", ModelInfo(parameters=8 * 10**9)) is StyleName.TOOLS
