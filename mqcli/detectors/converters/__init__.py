"""Converters from the checkpoints of other codebases to a `ModelSpec` and a state dict."""
