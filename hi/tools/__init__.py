"""What a model can do in a workspace. A tool's failure is a result, not an exception."""
