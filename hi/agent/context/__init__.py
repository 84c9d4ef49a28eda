"""What the model is told besides the conversation, and how the conversation is kept to size."""
