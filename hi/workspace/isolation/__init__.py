"""Copies of a workspace whose tests run against the copy's code, and change only the copy."""
