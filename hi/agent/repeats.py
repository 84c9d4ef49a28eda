"""Notices a model that makes the same failing call again and again, with nothing changed."""

import json
from collections import Counter

from hi.llm.messages import ToolCall, ToolResult

WARNING_AT = 3
STOP_AT = 5


class Repeats:
    def __init__(self) -> None:
        self._failures: Counter[tuple[str, str]] = Counter()

    def count(self, call: ToolCall, result: ToolResult, *, is_read_only: bool) -> int:
        """How often this very call has now failed. After a change, a test may well fail again."""
        if not result.is_error:
            if not is_read_only:
                self._failures.clear()
            return 0
        if call.name == "bash":  # as in `sed -i ... && pytest`, it may have changed something first
            self._failures = Counter({identity(call): self._failures[identity(call)]})
        self._failures[identity(call)] += 1
        return self._failures[identity(call)]


def identity(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(call.arguments, sort_keys=True)
