"""A folder that an agent works in: its files, its processes and its checks."""
