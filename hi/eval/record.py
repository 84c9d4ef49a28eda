"""What is known of one run. Its JSON is a stored format: fields may be added, never changed."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

FORMAT_VERSION = 1


class Outcome(StrEnum):
    SOLVED = "solved"
    FAILED_HIDDEN = "failed_hidden"
    LOGIC_ERROR = "logic_error"
    COMPILE_ERROR = "compile_error"
    UNCHANGED = "unchanged"
    TIMEOUT = "timeout"
    PROVIDER_ERROR = "provider_error"
    SETUP_ERROR = "setup_error"


UNMEASURED = (Outcome.PROVIDER_ERROR, Outcome.SETUP_ERROR)
"""These say nothing of the model, so no figure counts them, and a resumed evaluation tries anew."""


class Key(NamedTuple):
    task: str
    config: str
    trial: int


@dataclass(frozen=True, kw_only=True)
class Record:
    version: int = FORMAT_VERSION
    task: str
    config: str
    trial: int
    tags: list[str]
    fingerprint: str
    """Of the task and the config, so that runs of different ones are never mixed."""
    outcome: Outcome
    verify_passed: bool = False
    hidden_passed: bool | None = None
    timed_out: bool = False
    exit_status: int | None = None
    changed_files: list[str] = field(default_factory=list)
    changed_tests: list[str] = field(default_factory=list)
    seconds: float = 0
    started: str = ""
    host: str = ""

    # The rest is the agent's own account, as far as it gives one.
    claimed_green: bool | None = None
    error: str | None = None
    provider_error_kind: str | None = None
    hi_version: str | None = None
    provider: str | None = None
    model: str | None = None
    style: str | None = None
    fallbacks_used: list[str] = field(default_factory=list)
    compat_fallbacks_used: list[str] = field(default_factory=list)
    steps: int | None = None
    rounds: int | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost: float | None = None

    @property
    def key(self) -> Key:
        return Key(self.task, self.config, self.trial)

    @property
    def is_measured(self) -> bool:
        return self.outcome not in UNMEASURED


class Result(NamedTuple):
    record: Record
    files: dict[str, str]
    """Texts to keep beside it, by name. An empty one gets no file."""
