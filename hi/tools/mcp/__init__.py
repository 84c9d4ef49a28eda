"""Tools from MCP servers. The SDK is slow to import, so only `session` leads to it."""
