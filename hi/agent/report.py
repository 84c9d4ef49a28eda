"""The record of a run that `--report` writes. It follows events, so it is whole at any moment."""

import json
from dataclasses import dataclass, field

from hi import __version__
from hi.agent.events import Event, ReplyEnded, RoundStarted, StepStarted, TurnStarted
from hi.llm.errors import ErrorKind
from hi.llm.messages import Usage
from hi.workspace.checks import Outcome

# Raised when a field goes or changes its meaning, not when one is added.
_FORMAT_VERSION = 1


@dataclass
class Report:
    model: str | None = None
    style: str | None = None
    steps: int = 0
    rounds: int = 0
    usage: Usage = field(default_factory=Usage)
    check: Outcome = Outcome.UNCHECKED
    exit_status: int = 1
    error: str | None = None
    provider_error_kind: ErrorKind | None = None

    def observe(self, event: Event) -> None:
        match event:
            case TurnStarted(style):
                self.style = style
            case RoundStarted(number):
                self.rounds = number
            case StepStarted():
                self.steps += 1
            case ReplyEnded(reply):
                self.usage += reply.usage

    def to_json(self) -> str:
        fields = {
            "version": _FORMAT_VERSION,
            "hi_version": __version__,
            "model": self.model,
            "style": self.style,
            "exit_status": self.exit_status,
            "error": self.error,
            "provider_error_kind": self.provider_error_kind,
            "check": self.check,
            "verify_passed": self.check is Outcome.PASSED,
            "steps": self.steps,
            "rounds": self.rounds,
            "input_tokens": self.usage.input,
            "cached_tokens": self.usage.cached,
            "output_tokens": self.usage.output,
            "total_tokens": self.usage.total,
        }
        return json.dumps(fields, indent=2) + "\n"
