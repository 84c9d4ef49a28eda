"""Talking to models: message types, adapters, and wrappers around a Provider."""
