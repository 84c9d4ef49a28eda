"""The lean style, for small models: hi finds the files, and the model only rewrites them."""
