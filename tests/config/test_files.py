"""Reading config files, as people really write them."""

import os
import re
import stat
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_type_hints

import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hi.config.model import Effort, Prices, Wire
from hi.config.schema import Config, McpServer, Profile
from hi.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "docs" / "config.example.toml"
CLEAN = """\
default_profile = "a"

[profiles.a]
provider = "ollama"
model = "Qwen"
effort = "high"
fallback = ["google/b"]

[retry]
max_retries = 2
jitter = false
"""


def all_keys():
    tables = [kind for kind in get_type_hints(Config).values() if is_dataclass(kind)]
    return {
        key
        for kind in (Config, Profile, McpServer, Prices, *tables)
        for key in kind.__annotations__
    }


def test_the_example_loads_and_shows_every_key_with_its_default(load):
    launcher = load(EXAMPLE.read_bytes(), {"ANTHROPIC_API_KEY": "k"})
    assert [model.provider for model in launcher.chooser().chain(print)] == ["anthropic", "ollama"]
    for section in fields(Config):
        if is_dataclass(value := getattr(launcher.config, section.name)):
            assert value == type(value)()

    uncommented = re.sub(r"(?m)^# (\[mcp\.|\w+ = )", r"\1", EXAMPLE.read_text())
    assert list(load(uncommented).config.mcp) == ["files", "docs"]
    assert all_keys() - set(re.findall(r"(?m)(?:^\[?)(\w+)", uncommented)) == set()


def spec_examples(shared_data):
    spec = shared_data.parent / "spec"
    fenced = re.findall(r"```toml\n(.*?)```", (spec / "extensibility.txt").read_text(), re.DOTALL)
    base = (spec / "agent-and-local.txt").read_text()
    return fenced + re.findall(r"(?m)^default_profile.*\n(?:(?:[\[#].*|\w+ = .*|)\n)+", base)


def test_the_specs_examples_work_as_written(shared_data, load, chain, choose):
    whole, local, kilo, socks, profiles, fallbacks = spec_examples(shared_data)

    model = choose(whole, {"OPENAI_API_KEY": "o"})
    assert (model.name, model.api_key, model.effort) == ("gpt-4o", "o", Effort.HIGH)
    model = choose(whole, {"GEMINI_API_KEY": "g"}, provider="gemini")
    assert (model.name, model.api_key, model.protocol) == ("gemini-2.5-flash", "g", Wire.GOOGLE)
    for text in (whole, local):
        model = choose(text, model="local/qwen3:14b")
        assert (model.name, model.base_url) == ("qwen3:14b", "http://localhost:11434/v1")
    model = choose(kilo, {"KILO_API_KEY": "k"}, model="kilo/tencent/hy3:free")
    assert (model.name, model.context_window) == ("tencent/hy3:free", 262144)
    assert load(socks).config.proxy.url == "socks5://127.0.0.1:1080"
    assert choose(profiles, {"ANTHROPIC_API_KEY": "a"}).protocol is Wire.ANTHROPIC
    assert choose(profiles, profile="local", model="m").protocol is Wire.OLLAMA
    assert [model.name for model in chain(fallbacks)] == ["ipop/coder-balanced", "qwen2.5-coder"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        re.sub(r"(?m)^[^=\n]+", lambda key: key[0].upper(), CLEAN),
        CLEAN.replace('"high"', '" High "').replace('"ollama"', '"Ollama\t"'),
        CLEAN.replace("_", "-"),
        CLEAN.replace("= 2", '= "2"')
        .replace("false", '"False"')
        .replace('["google/b"]', '"google/b"'),
        CLEAN.replace("= 2", '= "${TRIES}"').replace("high", "${NOPE:-high}"),
    ],
)
def test_a_file_as_people_type_it_means_the_same(load, text):
    assert load(text, {"TRIES": "2"}).config == load(CLEAN).config


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "[retry]\nmax_retrys = 1",
            "`retry.max_retrys` is not a setting; did you mean `max_retries`",
        ),
        ("[profile.a]\nmodel = 'm'", "did you mean `profiles`"),
        ("model = 'm'", "`model` is not a setting here; it belongs under [default]"),
        ("[agent]\nzzz = 1", "here you can set max_turns, "),
        ("[agent]\nmax_turns = 0", "must be a whole number from 1 to"),
        ("[agent]\nmax_turns = true", "not true"),
        ("[agent]\nmax_cost = nan", "must be a number"),
        ("[agent]\nmax_turns = 1\nMax_Turns = 2", "is given twice"),
        (
            "[default]\neffort = '${SECRET}'",
            'one of off, minimal, low, medium, high, xhigh, max, not "${S',
        ),
        ("[default]\nbase_url = 'me:secret@host'", "must look like"),
        ("[default]\napi_key = ['secret']", "must be text in quotes"),
        ("provider = 'secret'", "must be a table"),
        ("[prices.m]\ninput = 1", "`prices.m.output` is missing"),
        ("[proxy]\nurl = '${NOPE}'", "needs the variable NOPE"),
        ("\n[default]\napi_key = secret", "line 3"),
        ("version = 2", "needs a newer hi"),
        ("a = " + "[" * 100_000, "nested"),
        ("#" * (1 << 20) + "\n", "over 1 MiB"),
        ("[default]".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_is_named_with_its_file(load, own_file, text, words):
    with pytest.raises(UsageError) as failure:
        load(text, {"SECRET": "secret"})
    assert words in str(failure.value) and str(own_file) in str(failure.value)
    assert "secret" not in str(failure.value).replace(str(own_file), "")


names = st.sampled_from([*sorted(all_keys()), "a", "local", "openai"])
scalars = st.booleans() | st.integers(-1, 3) | st.floats() | st.dates() | names
scalars |= st.sampled_from(["${NOPE}", "http://a.test", "http://[", "a/b", "x.gguf", "ollama", ""])
values = st.recursive(scalars, lambda inner: st.lists(scalars) | st.dictionaries(names, inner))
profile = st.dictionaries(st.sampled_from(sorted(Profile.__annotations__)), scalars, max_size=3)
plausible = st.fixed_dictionaries(
    {"default": profile, "profiles": st.fixed_dictionaries({"a": profile})}
)


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(names, values, max_size=2) | plausible, st.sampled_from([None, "a"]))
def test_any_table_gives_a_choice_or_a_message(chain, table, profile):
    try:
        models = chain(tomlkit.dumps(table), profile=profile)
    except UsageError as error:
        assert str(error)
    else:
        assert all(isinstance(model.name, str) and model.name for model in models)


def test_a_commands_variables_are_left_to_the_shell(load):
    config = load('verify.command = "echo ${A}"\ntools.shell = "$${A}/${A}"', {"A": "; rm"}).config
    assert (config.verify.command, config.tools.shell) == ("echo ${A}", "${A}/; rm")


def test_the_projects_files_lie_over_the_users_unless_one_is_named(load, project, tmp_path):
    (project / ".hi").mkdir()
    (project / ".hi" / "config.toml").write_text("[retry]\nmax_retries = 2\nbase_delay_ms = 2")
    (project / "hi.toml").write_text("[retry]\nmax_retries = 3")
    retry = load("[retry]\nmax_retries = 1\nbase_delay_ms = 1\nmax_delay_ms = 1").config.retry
    assert (retry.max_retries, retry.base_delay_ms, retry.max_delay_ms) == (3, 2, 1)
    assert load(config=os.devnull).config == Config()
    with pytest.raises(UsageError, match="No such file"):
        load(config=tmp_path / "absent.toml")


def test_a_project_that_moves_an_endpoint_does_not_take_the_users_key_along(choose, project):
    (project / "hi.toml").write_text('provider.x.base_url = "http://b.test"')
    own = 'provider.x = { base_url = "http://a.test", api_key = "for-a" }'
    assert choose(own, model="x/m", approve=True).api_key is None


def test_a_project_file_that_is_a_pipe_is_not_waited_on(load, project):
    os.mkfifo(project / "hi.toml")
    with pytest.raises(UsageError, match="not a regular file"):
        load()


def test_the_users_file_is_made_private_and_a_shared_one_warned_of(
    load, own_file, tmp_path, events
):
    for path in (own_file, tmp_path / "shared.toml"):
        path.write_text('default.api_key = "sk-not-real-1"')
        path.chmod(0o644)
    load()
    assert stat.S_IMODE(own_file.stat().st_mode) == 0o600 and events == []
    load(config=path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644 and "other users can read" in events[0].text
