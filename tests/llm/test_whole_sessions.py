"""Each strict service follows a session through saving, resuming and every kind of compaction."""

import json

import pytest

from tests.agent.helpers import Hi, fill
from tests.llm.services.base import KEY, Call, Say, Thought


@pytest.mark.parametrize("kind", ["elide", "hybrid"])
def test_signed_steps_are_still_accepted_after_compaction(service, project, env, tmp_path, kind):
    settings = f'protocol = "{service.wire}", base_url = "{service.url}", model = "{service.model}"'
    fill(project, {"own.toml": f'default = {{ {settings}, effort = "high" }}', "f": "line\n" * 200})
    hi = Hi(project, env | {"HI_API_KEY": KEY}, tmp_path / "report.json")
    flags = "--config", "own.toml", "--style", "tools"
    step = [Call("read", {"path": "f"}), Call("list", {})]
    service.will(*(Say(Thought(f"thought {n}"), *step) for n in range(6)), "Done.")
    service.will(*["In short."] * (kind == "hybrid"), Say(Thought("last"), *step), "Again.")

    assert hi(*flags, "go").returncode == 0
    before = len(json.dumps(service.last.body))
    done = hi(*flags, "-c", "--compact", kind, "again")
    assert (done.stdout, hi.report["compat_fallbacks_used"]) == ("Again.\n", [])
    assert len(after := json.dumps(service.last.body)) < before and "thought 5" in after
