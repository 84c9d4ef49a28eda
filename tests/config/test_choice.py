"""Which endpoint, model and key the layers of settings come to."""

import pytest

from hi.config.model import Effort, Model, Prices, Wire
from hi.config.presets import ANTHROPIC_URL, GOOGLE_URL, OPENAI_URL, OPENROUTER_URL, PIPENETWORK_URL
from hi.errors import UsageError

VENDORS = {
    "OPENROUTER_API_KEY": "router",
    "OPENAI_API_KEY": "openai",
    "ANTHROPIC_API_KEY": "anthropic",
    "GEMINI_API_KEY": "gemini",
    "PIPENETWORK_API_KEY": "pipe",
    "OLLAMA_API_KEY": "ollama",
}
A, B = "http://a.test/v1", "http://b.test/v1"
OLLAMA = "http://127.0.0.1:11434"
OWN = f"""
[provider.kilo]
base_url = "{A}"
api_key = "kilos"
models = ["first", "org/second:free"]
effort = "low"

[profiles.sonnet]
provider = "anthropic"
model = "sonnet"
api_key = "sonnets"
"""


def where(model):
    return model.base_url, model.api_key


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("openai", (OPENROUTER_URL, Wire.OPENAI, "router")),
        ("Anthropic", (ANTHROPIC_URL, Wire.ANTHROPIC, "anthropic")),
        ("google", (GOOGLE_URL, Wire.GOOGLE, "gemini")),
        ("pipenetwork", (PIPENETWORK_URL, Wire.OPENAI, "pipe")),
        ("ollama", (OLLAMA, Wire.OLLAMA, None)),
        ("local", (None, Wire.OPENAI, None)),
    ],
)
def test_a_preset_needs_only_its_key(choose, provider, expected):
    model = choose("", VENDORS, provider=provider, model="m")
    assert (model.base_url, model.protocol, model.api_key) == expected


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({"OPENAI_API_KEY": "openai"}, None, (OPENAI_URL, "openai")),
        ({"OPENAI_API_KEY": "openai", "HI_API_KEY": "own\n"}, None, (OPENROUTER_URL, "own")),
        ({"HI_API_KEY": "sk-proj-1"}, None, (OPENAI_URL, "sk-proj-1")),
        (VENDORS, OPENAI_URL, (OPENAI_URL, "openai")),
        (VENDORS, "https://openrouter.ai.example/v1", ("https://openrouter.ai.example/v1", None)),
        (VENDORS, "http://openrouter.ai/v1", ("http://openrouter.ai/v1", None)),
        (VENDORS | {"HI_BASE_URL": A, "HI_API_KEY": "k"}, None, (A, "k")),
        ({"HI_BASE_URL": A}, B, (B, None)),
    ],
)
def test_a_vendors_key_goes_only_to_that_vendor(choose, variables, url, expected):
    assert where(choose("", variables, model="m", base_url=url)) == expected


def test_openais_own_key_in_the_config_means_openai_and_responses(choose):
    model = choose('[provider.openai]\napi_key_env = "OPENAI_API_KEY"', VENDORS, model="m")
    assert (model.base_url, model.protocol) == (OPENAI_URL, Wire.RESPONSES)


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({"HI_API_KEY": "start"}, {"profile": "sonnet"}, (ANTHROPIC_URL, "sonnets")),
        ({"HI_API_KEY": "start"}, {"model": "kilo/m"}, (A, "kilos")),
        ({}, {"profile": "sonnet", "api_key": "flag"}, (ANTHROPIC_URL, "flag")),
        ({"HI_BASE_URL": B}, {"profile": "sonnet"}, (ANTHROPIC_URL, "sonnets")),
        (VENDORS, {"profile": "sonnet", "base_url": B}, (B, None)),
        ({"HI_BASE_URL": B}, {"provider": "kilo"}, (B, None)),
        (
            {},
            {"provider": "kilo", "base_url": "http://a.test:80/v2"},
            ("http://a.test:80/v2", "kilos"),
        ),
        ({}, {"provider": "ollama", "model": "m"}, (OLLAMA, None)),
        ({}, {"base_url": B, "model": "m"}, (B, None)),
    ],
)
def test_a_stored_key_stays_with_its_host(choose, variables, options, expected):
    assert where(choose(f'default_profile = "sonnet"\n{OWN}', variables, **options)) == expected


@pytest.mark.parametrize("table", ["[default]", "default_profile = 'p'\n[profiles.p]"])
def test_a_key_with_no_provider_does_not_follow_to_another(choose, table):
    text = f'{table}\napi_key = "routers"'
    assert where(choose(text, model="m")) == (OPENROUTER_URL, "routers")
    assert choose(text, VENDORS, provider="anthropic", model="m").api_key == "anthropic"
    assert choose(text, base_url=B, model="m").api_key is None


def test_flags_outrank_the_profile_then_the_environment_then_the_default(choose):
    text = f'[default]\nbase_url = "{A}"\nmodel = "default"\n[profiles.p]\nmodel = "profile"'
    env = {"HI_MODEL": "env"}
    assert choose(text, env, profile="p", model="flag").name == "flag"
    assert choose(text, env, profile="P") == Model("profile", A)
    assert choose(text, env).name == "env"
    assert choose(text).name == "default"


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {"model": "kilo/org/second:free"}, ("kilo", "org/second:free")),
        ({"HI_MODEL": "Kilo/x"}, {}, ("kilo", "x")),
        ({}, {"model": "org/second:free"}, ("kilo", "org/second:free")),
        ({}, {"provider": "kilo"}, ("kilo", "first")),
        ({"HI_PROVIDER": "pipenetwork"}, {}, ("pipenetwork", "ipop/coder-balanced")),
        ({}, {"model": "anthropic/claude"}, ("openai", "anthropic/claude")),
        ({}, {"model": "kilo/x", "provider": "openai"}, ("openai", "kilo/x")),
        ({}, {"model": "kilo/x", "base_url": B}, ("openai", "kilo/x")),
        ({"HI_BASE_URL": B}, {"model": "kilo/x"}, ("openai", "kilo/x")),
        ({}, {"model": "a.gguf"}, ("local", "a.gguf")),
        ({}, {"model": "a.gguf", "base_url": B}, ("openai", "a.gguf")),
        ({"HI_BASE_URL": B}, {"model": "org/repo", "provider": "local"}, ("local", "org/repo")),
    ],
)
def test_a_models_name_can_tell_its_provider(choose, variables, options, expected):
    model = choose(OWN, VENDORS | variables, **options)
    assert (model.provider, model.name) == expected


def test_an_endpoints_settings_and_a_models_prices_are_found(choose):
    text = f"{OWN}\n[prices.First]\ninput = 1\noutput = 2.5"
    model = choose(text, provider="kilo")
    assert (model.effort, model.prices) == (Effort.LOW, Prices(1, 2.5))
    assert choose(text, provider="kilo", effort="MAX").effort is Effort.MAX


@pytest.mark.parametrize(
    ("host", "url"),
    [("box", "http://box:11434"), (":9", "http://127.0.0.1:9"), ("https://box", "https://box")],
)
def test_ollama_is_where_its_own_variable_says(choose, host, url):
    assert choose("", {"OLLAMA_HOST": host}, provider="ollama", model="m").base_url == url


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "no model is set. Choose"),
        ({"provider": "ollama"}, "no model is set for the provider ollama"),
        ({"model": "m"}, "no API key .* OPENROUTER_API_KEY or OPENAI_API_KEY"),
        ({"model": "m", "provider": "google"}, "no API key .* GEMINI_API_KEY"),
        ({"model": "m", "api_key": "secret\nX-Header: 1"}, "line break"),
        ({"model": "m", "provider": "local", "base_url": A}, "--base-url"),
        ({"model": "m", "base_url": "me:secret@host"}, "--base-url must look like"),
        ({"model": "m", "provider": "antropic"}, "did you mean `anthropic`"),
        ({"model": "m", "provider": "bare"}, "needs a base_url"),
        ({"model": "m", "effort": "hard"}, "--effort must be one of off, minimal"),
        ({"profile": "opus"}, "no profile `opus`; there are: unset, named, pasted"),
        ({"profile": "unset"}, "`profiles.unset.api_key` needs the variable NOPE"),
        ({"profile": "named"}, "names NOPE, which is unset"),
        ({"profile": "pasted"}, "names a variable, which is unset"),
        ({"profile": "named", "provider": "ollama"}, "is not for the provider ollama"),
    ],
)
def test_an_unusable_choice_says_what_is_wrong(choose, options, words):
    text = """
    provider.bare.effort = "low"
    profiles.unset = { model = "m", api_key = "${NOPE}" }
    profiles.named = { model = "m", api_key_env = "NOPE" }
    profiles.pasted = { model = "m", api_key_env = "sk-secret" }
    """
    with pytest.raises(UsageError, match=words) as failure:
        choose(text, **options)
    assert "secret" not in str(failure.value)


def profiles(**fallbacks):
    return "\n".join(
        f'profiles.{name} = {{ base_url = "{A}", model = "{name}", fallback = {list(others)} }}'
        for name, others in fallbacks.items()
    )


def test_each_fallback_is_followed_by_its_own_and_comes_once(chain):
    text = profiles(a="bd", b="cd", c="", d="")
    assert [model.name for model in chain(text, profile="a")] == list("abcd")
    flagged = chain(text, profile="a", fallback=["d", "ollama/Qwen"])
    assert [model.name for model in flagged] == ["a", "d", "Qwen"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (profiles(a="a"), "cycle: a -> a"),
        (profiles(a="b", b="c", c="b"), "cycle: a -> b -> c -> b"),
        (profiles(a="x"), "no profile `x`"),
    ],
)
def test_a_cycle_or_an_unknown_fallback_is_refused(chain, text, words):
    with pytest.raises(UsageError, match=words):
        chain(text, profile="a")


def test_a_fallback_gets_the_effort_but_no_start_up_key_or_model(chain):
    options = {"profile": "a", "model": "flag", "effort": "high"}
    first, second = chain(profiles(a="b", b=""), {"HI_API_KEY": "start"}, **options)
    assert (first.api_key, second.api_key) == ("start", None)
    assert (second.name, second.effort) == ("b", Effort.HIGH)


def test_a_profile_does_not_inherit_the_defaults_fallback(chain):
    text = f'default = {{ model = "d", base_url = "{B}", fallback = "a" }}\n{profiles(a="")}'
    text += '\nprofiles.private = { provider = "ollama", model = "p" }'
    assert (len(chain(text)), len(chain(text, profile="private"))) == (2, 1)


def test_a_fallback_with_no_key_is_left_out_aloud(chain, events):
    assert len(chain(profiles(a=""), profile="a", fallback=["anthropic/claude"])) == 1
    assert "ANTHROPIC_API_KEY" in events[0].text and events[0].is_warning


FIRST_RUN = f'default = {{ provider = "openai", base_url = "{OPENROUTER_URL}", model = "cloud" }}\n'


@pytest.mark.parametrize("own", [FIRST_RUN, f'default_profile = "sonnet"\n{OWN}'])
def test_a_projects_choice_takes_nothing_from_the_users(chain, project, own):
    (project / "hi.toml").write_text('default = { provider = "ollama", model = "q" }')
    assert [where(model) for model in chain(own, VENDORS, approve=True)] == [(OLLAMA, None)]


@pytest.mark.parametrize(
    ("default", "profile", "expected"),
    [
        (FIRST_RUN, 'provider = "openai", api_key_env = "OPENAI_API_KEY"', (OPENAI_URL, "openai")),
        ('default.api_key = "routers"\n', 'protocol = "anthropic"', (ANTHROPIC_URL, "anthropic")),
    ],
)
def test_a_profile_that_is_an_endpoint_shares_no_key_or_url(choose, default, profile, expected):
    text = f'{default}profiles.p = {{ model = "m", {profile} }}'
    assert where(choose(text, VENDORS, profile="p")) == expected


def test_the_key_of_an_ignored_url_is_ignored_too(choose):
    variables = VENDORS | {"HI_BASE_URL": A, "HI_API_KEY": "for-a"}
    model = choose('profiles.p = { provider = "anthropic", model = "m" }', variables, profile="p")
    assert where(model) == (ANTHROPIC_URL, "anthropic")


@pytest.mark.parametrize("key", ["sk-ant-1", "gemini"])
def test_one_vendors_key_is_refused_for_another(choose, key):
    with pytest.raises(UsageError, match=r"not sent to openrouter\.ai"):
        choose("", VENDORS | {"HI_API_KEY": key}, model="m")
