"""A chat: the queue of what the user sends, and the commands that both front ends offer."""
