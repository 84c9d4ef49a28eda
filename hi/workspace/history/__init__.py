"""What a folder held, and when: the store behind checkpoints, undo and isolated copies."""
