"""A conversation, and the file that lets another process go on with it."""
