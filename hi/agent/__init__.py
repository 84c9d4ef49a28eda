"""The loop, the turn around it, and the styles that steer them. Nothing here prints."""
