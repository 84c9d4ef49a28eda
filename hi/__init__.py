"""hi: a terminal coding agent that keeps working until the project's tests pass."""

__version__ = "0.1.0"
