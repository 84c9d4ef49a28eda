"""Entry points: arguments and wiring, no logic."""
