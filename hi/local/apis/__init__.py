"""The wire formats: each turns a body into the core's requests, and their pieces into JSON."""
