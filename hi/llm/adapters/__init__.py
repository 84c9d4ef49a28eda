"""One module for each protocol. Each is imported only when an endpoint speaks it."""
