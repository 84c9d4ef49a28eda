"""Front ends. They draw events, and decide nothing."""
