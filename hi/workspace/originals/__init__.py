"""Tells a turn's changes to the tests from its changes to the code, and puts the first back."""
