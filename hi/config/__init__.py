"""Settings: where they are kept, what they may hold, who may set them, and the model they name."""
