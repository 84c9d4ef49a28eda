"""Decides whether a call may run. A seatbelt against accidents, and no boundary against attacks."""
