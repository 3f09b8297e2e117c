"""Losses, the training loop, and the build of the bundled weights."""
