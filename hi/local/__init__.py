"""hi-local: the model store, tokenizer, chat templates and HTTP server over the C engine."""
