"""What a run is told by the command line, or by a program that calls it. It outranks the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hi.config.schema import AgentSettings, Config, Profile, ProxySettings, VerifySettings
from hi.config.validation import Table, check_one
from hi.errors import UsageError

_OF_PROFILE = (
    *("provider", "model", "base_url", "api_key", "fallback"),
    *("effort", "max_tokens", "context_window", "compat"),
)
# From each option to the config key that it overrides.
_OF_AGENT = {"max_steps": "max_turns", "max_cost": "max_cost", "tool_mode": "tool_mode"}
_OF_VERIFY = {"verify": "command", "max_verify": "max_rounds", "verify_timeout": "timeout_secs"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options:
    """Each is named after its flag. None leaves the choice to the config."""

    config: str | Path | None = None
    approve: bool = False
    profile: str | None = None
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    fallback: Sequence[str] | None = None
    effort: str | None = None
    max_tokens: int | None = None
    context_window: int | None = None
    compat: str | None = None
    proxy: str | None = field(default=None, repr=False)
    style: str = "auto"
    tool_mode: str | None = None
    verify: str | None = None
    auto_verify: bool = False
    max_verify: int | None = None
    verify_timeout: int | None = None
    max_steps: int | None = None
    max_cost: float | None = None
    allow_test_changes: bool = False
    ask: bool = False
    continue_latest: bool = False
    resume: str | None = None
    no_save: bool = False
    sessions_dir: str | Path | None = None
    no_auto_compact: bool = False
    no_memory: bool = False
    no_mcp: bool = False
    no_skills: bool = False

    def as_profile(self) -> Table:
        # An empty value is what a script passes for a variable that is not set.
        given = [name for name in _OF_PROFILE if getattr(self, name) != ""]
        return self._checked(Profile, {name: name for name in given})

    def over(self, config: Config) -> Config:
        verify = replace(config.verify, **self._checked(VerifySettings, _OF_VERIFY))
        if self.auto_verify:
            if self.verify is not None:
                raise UsageError("give either --verify or --auto-verify")
            verify = replace(verify, command=None, auto=True)
        agent = replace(config.agent, **self._checked(AgentSettings, _OF_AGENT))
        return replace(
            config,
            agent=_switched(self.no_memory, agent, memory=False),
            compaction=_switched(self.no_auto_compact, config.compaction, auto=False),
            permission=_switched(self.ask, config.permission, always_ask=True),
            proxy=replace(config.proxy, **self._checked(ProxySettings, {"proxy": "url"})),
            verify=_switched(self.allow_test_changes, verify, allow_test_changes=True),
        )

    def _checked(self, table: type, keys: dict[str, str]) -> Table:
        return {
            key: check_one(table, key, value, f"--{option.replace('_', '-')}")
            for option, key in keys.items()
            if (value := getattr(self, option)) is not None
        }


def _switched(is_given: bool, settings: Any, **change: bool) -> Any:
    return replace(settings, **change) if is_given else settings
