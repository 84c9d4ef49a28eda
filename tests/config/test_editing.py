import stat
from concurrent.futures import ProcessPoolExecutor

import pytest

from hi.config.editing import edit_config
from hi.config.trust import Claim, TrustStore
from hi.errors import UsageError

WRITTEN = """\
# Mine.
[Profiles.A]   # the first
Model = "old"  # why
effort = "low"

# Last words.
[retry]
jitter = false
"""


@pytest.mark.parametrize(("bom", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_edit_keeps_comments_spelling_and_line_endings(own_file, env, load, bom, ending):
    own_file.write_bytes((bom + WRITTEN.replace("\n", ending)).encode())
    edit_config(
        own_file, {("profiles", "a", "model"): "new", ("profiles", "a", "effort"): None}, env
    )
    expected = WRITTEN.replace("old", "new").replace('effort = "low"\n', "")
    assert own_file.read_bytes() == (bom + expected.replace("\n", ending)).encode()

    edit_config(own_file, {("profiles", "b.1", "model"): 'a"\n[b]', ("default_profile",): "a"}, env)
    assert load().config.profiles == {"a": {"model": "new"}, "b.1": {"model": 'a"\n[b]'}}
    assert load().config.default_profile == "a"


def test_a_file_that_gets_a_key_becomes_private_and_a_link_stays(own_file, env, tmp_path):
    real = tmp_path / "dotfiles.toml"
    real.write_text(WRITTEN)
    real.chmod(0o640)
    own_file.symlink_to(real)
    edit_config(own_file, {("default", "api_key"): "${KEY}"}, env)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    edit_config(own_file, {("default", "api_key"): "short"}, env)
    assert stat.S_IMODE(real.stat().st_mode) == 0o600 and own_file.is_symlink()


def test_an_edit_that_would_not_load_changes_nothing(own_file, env):
    own_file.write_text(WRITTEN)
    with pytest.raises(UsageError, match="must be one of"):
        edit_config(own_file, {("default", "effort"): "hard"}, env)
    assert own_file.read_text() == WRITTEN


def test_his_own_edit_keeps_consent_and_gives_none(project, env, load):
    path = project / "hi.toml"
    edit_config(path, {("default", "model"): "m"}, env, project)
    assert load().config.default == {"model": "m"}
    path.write_text('default.base_url = "http://a.test"')
    edit_config(path, {("default", "model"): "m"}, env, project)
    with pytest.raises(UsageError, match="not trusted"):
        load()


def test_ten_processes_that_save_at_once_lose_nothing(own_file, project, env, load):
    claims = [Claim(project, {("n",): number}) for number in range(30)]
    store = TrustStore(project, env)
    with ProcessPoolExecutor(10) as pool:
        jobs = [pool.submit(store.grant, claim) for claim in claims]
        for number in range(30):
            change = {("profiles", f"p{number}", "model"): "m"}
            jobs.append(pool.submit(edit_config, own_file, change, env))
    assert [job.result() for job in jobs] == [None] * 60
    assert len(load().config.profiles) == 30 and all(map(store.trusts, claims))
