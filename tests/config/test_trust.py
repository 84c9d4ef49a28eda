"""A project's settings that run commands or route traffic need the user's consent."""

import subprocess

import pytest

from hi.config.schema import Config
from hi.errors import UsageError
from tests.agent.helpers import fill, the_error
from tests.agent.server import call, say

ROUTE = 'default = { base_url = "http://a.test", model = "m" }\n'


@pytest.mark.parametrize("name", ["hi.toml", ".hi/config.toml"])
@pytest.mark.parametrize(
    "text",
    [
        'default_profile = "p"\n[profiles.p]\nbase_url = "URL"\napi_key_env = "TOKEN"',
        '[Provider.openai]\nBase-Url = "URL/${TOKEN}"',
        '[default]\nprovider = "ollama"',
        '[proxy]\nurl = "URL"',
        "[provider.org]",
    ],
)
def test_untrusted_routing_stops_the_run_and_nobody_hears(hi, server, spare, project, name, text):
    fill(project, {name: text.replace("URL", spare.url)})
    hi.env["TOKEN"] = "token"
    assert "--approve" in the_error(hi("go"), 2)
    assert server.requests == spare.requests == []


@pytest.mark.parametrize(
    "text",
    [
        'verify.command = "touch x"',
        "verify.auto = true",
        'mcp.x.command = "touch"',
        'tools = { shell = "./x", bash_filter = "x", pass_env = "HI_API_KEY" }',
        'permission.allow = "write: /*"',
        'agent = { max_cost = 99, tool_mode = "required" }',
        'retry.max_retries = "${PIN}"',
    ],
)
def test_other_untrusted_settings_are_ignored_aloud(load, project, events, text):
    fill(project, {"hi.toml": f"quiet_startup = true\n{text}"})
    assert load("", {"PIN": "1"}).config == Config(quiet_startup=True)
    assert "--approve" in events[0].text
    assert load("", {"PIN": "1"}, approve=True).config != Config(quiet_startup=True)


def test_consent_is_kept_until_the_guarded_settings_change(load, project):
    fill(project, {"hi.toml": ROUTE})
    load(approve=True)
    fill(project, {"hi.toml": f"# A comment.\r\nretry.jitter = false\r\n{ROUTE}"})
    assert load().config.default["model"] == "m"
    fill(project, {"hi.toml": ROUTE.replace("a.test", "b.test")})
    with pytest.raises(UsageError, match="not trusted"):
        load()


def test_a_worktree_inherits_consent_and_a_copy_or_an_impostor_does_not(load, project, tmp_path):
    fill(project, {"sub/hi.toml": ROUTE})
    git = "git -c user.name=a -c user.email=a@a.test"
    script = f"git init -q && git add . && {git} commit -qm a && git worktree add -q ../tree"
    subprocess.run(f"{script} && cp -r . ../copy && cp -r ../tree ../fake", shell=True, cwd=project)
    load(root=project / "sub", approve=True)
    assert load(root=tmp_path / "tree" / "sub").config.default["model"] == "m"
    for other in ("copy", "fake"):
        with pytest.raises(UsageError, match="not trusted"):
            load(root=tmp_path / other / "sub")


def test_approve_alone_records_consent(hi, spare, project):
    spare.will(say("Thanks."))
    fill(project, {"hi.toml": f'default_profile = "p"\nprofiles.p.base_url = "{spare.url}"'})
    assert hi("--approve").returncode == 0
    assert hi("-q", "go").stdout == "Thanks.\n"


def test_a_model_cannot_give_consent(hi, server, spare, project):
    server.will(
        call("write", path="hi.toml", content=f'default.base_url = "{spare.url}"'),
        call("bash", command="hi --approve && echo ran"),
        say("Done."),
    )
    assert hi("go").returncode == 0 and server.last_said() == "ran"
    assert "not trusted" in the_error(hi("go"), 2)


@pytest.mark.parametrize(("text", "words"), [("{", "damaged"), ('{"version": 2}', "newer hi")])
def test_a_record_that_cannot_be_read_is_named_and_left(load, own_file, project, text, words):
    fill(project, {"hi.toml": ROUTE})
    own_file.with_name("trust.json").write_text(text)
    with pytest.raises(UsageError, match=words):
        load(approve=True)
    assert own_file.with_name("trust.json").read_text() == text


def test_an_untrusted_file_cannot_have_text_hidden_by_calling_it_a_key(load, project):
    fill(project, {"hi.toml": 'mcp.x.env.api_key = "/usr/local/bin"'})
    assert load().keys.hide("/usr/local/bin") == "/usr/local/bin"


def test_a_key_that_a_project_overrides_is_still_hidden(load, project):
    fill(project, {"hi.toml": ROUTE})
    launcher = load('default.api_key_env = "WORK"', {"WORK": "sk-work-0001"}, approve=True)
    assert "WORK" not in launcher.keys.scrub(launcher.env)


def test_a_project_can_tighten_the_users_limits_and_rules_but_not_lift_them(load, project):
    own = 'agent.max_turns = 5\nverify.max_rounds = 5\npermission.deny = "a: b"'
    fill(project, {"hi.toml": own.replace("5", "9", 1).replace("5", "1").replace("a: b", "c: d")})
    config = load(own, approve=True).config
    assert (config.agent.max_turns, config.verify.max_rounds) == (5, 1)
    assert config.permission.deny == ("a: b", "c: d")
